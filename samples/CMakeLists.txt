# Each lesson runs on the CPU devices, and on a GPU's code paths where there is one.
set(if_gpu sh -c "test -e /dev/nvidiactl || exit 4 && exec \"$@\"" sh)

file(GLOB lessons CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS lessons)
  cmake_path(GET source STEM lesson)
  add_executable(${lesson} ${source})
  target_link_libraries(${lesson} PRIVATE tilejit::tilejit)
  if(first_lesson)
    target_precompile_headers(${lesson} REUSE_FROM ${first_lesson})
  else()
    set(first_lesson ${lesson})
    target_precompile_headers(${lesson} PRIVATE lesson.hpp)
  endif()

  foreach(device interpreter sim:sm_90a sim:sm_80)
    add_test(NAME samples/${lesson}.${device} COMMAND ${lesson} ${device})
  endforeach()
  add_gpu_tests(samples/${lesson} ${if_gpu} $<TARGET_FILE:${lesson}> cuda:0)
endforeach()

add_subdirectory(engine)
add_subdirectory(llama)

get_directory_property(tests TESTS)
set_property(TEST ${tests} APPEND PROPERTY ENVIRONMENT TILEJIT_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
