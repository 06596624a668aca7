find_package(Catch2 REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
include(Catch)

# Tests see the libraries' insides: these have the same objects and SONAMEs, and hide nothing. So a plugin that a test
# loads shares them.
foreach(library tilejit tilejit_kernels)
  get_target_property(objects ${library} SOURCES)
  add_library(open_${library} SHARED ${objects})
  target_link_libraries(open_${library} PRIVATE fmt::fmt spdlog::spdlog Threads::Threads ${CMAKE_DL_LIBS})
  target_include_directories(open_${library} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/kernels)
  set_target_properties(open_${library} PROPERTIES OUTPUT_NAME ${library} SOVERSION ${abi_version}
    LIBRARY_OUTPUT_DIRECTORY open)
endforeach()
target_link_libraries(open_tilejit_kernels PUBLIC open_tilejit)

# What every test program is compiled with. Parsing Catch2 is most of a small test's compile time, so it is done once.
add_library(test_settings INTERFACE)
target_include_directories(test_settings INTERFACE ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_settings INTERFACE open_tilejit fmt::fmt Catch2::Catch2 Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(test_settings INTERFACE -O0)  # optimising tests takes longer than it saves

file(GLOB harness_sources CONFIGURE_DEPENDS support/*.cpp)
list(FILTER harness_sources EXCLUDE REGEX "_test\\.cpp$")
add_library(test_harness STATIC ${harness_sources})
target_link_libraries(test_harness PUBLIC test_settings)
target_precompile_headers(test_harness PRIVATE support/test.hpp <fmt/format.h> <filesystem> <functional> <map> <span>
  <thread> <unordered_map> <variant>)
set_source_files_properties(support/main.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)

set(nvrtc_cache TILEJIT_TEST_NVRTC_CACHE=${CMAKE_CURRENT_BINARY_DIR}/nvrtc_cache)

# A folder with a *_test.cpp becomes the program test_<folder>, built from all of its sources.
function(add_test_folder folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp ${folder}/*.hpp)
  list(REMOVE_ITEM sources ${harness_sources} ${CMAKE_CURRENT_SOURCE_DIR}/support/test.hpp)
  if(folder STREQUAL fuzz)  # the rest is a library, shared with tilejit_fuzz
    list(FILTER sources INCLUDE REGEX "_test\\.cpp$")
  endif()
  add_executable(test_${folder} ${sources})
  target_link_libraries(test_${folder} PRIVATE test_harness)
  target_precompile_headers(test_${folder} REUSE_FROM test_harness)
  target_compile_options(test_${folder} PRIVATE -fPIC)  # as the precompiled header was
  set_target_properties(test_${folder} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  catch_discover_tests(test_${folder} TEST_PREFIX ${folder}/ PROPERTIES SKIP_RETURN_CODE 4 ENVIRONMENT ${nvrtc_cache})
  foreach(source IN LISTS sources)
    file(STRINGS ${source} uses_devices REGEX "devices\\(\\)")
    if(uses_devices)
      add_gpu_tests(${folder}/all test_${folder})
      set_property(TEST ${gpu_tests} APPEND PROPERTY ENVIRONMENT ${nvrtc_cache})
      break()
    endif()
  endforeach()
endfunction()

file(GLOB_RECURSE folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
list(TRANSFORM folders REPLACE "/.*" "")
list(REMOVE_DUPLICATES folders)
foreach(folder IN LISTS folders)
  add_test_folder(${folder})
endforeach()

target_include_directories(test_catalogue PRIVATE ${PROJECT_SOURCE_DIR}/samples)
target_compile_definitions(test_cli PRIVATE TILEJIT_KEPT_MANIFEST="${CMAKE_CURRENT_SOURCE_DIR}/cli/kept/manifest_v1.json")
target_sources(test_cli PRIVATE ${PROJECT_SOURCE_DIR}/src/cli/with_library.cpp)
target_link_libraries(test_cli PRIVATE open_tilejit_kernels)
target_link_libraries(test_gemm PRIVATE open_tilejit_kernels)
target_compile_definitions(test_jit PRIVATE TILEJIT_KEPT_FILES="${CMAKE_CURRENT_SOURCE_DIR}/jit/kept/")
target_link_libraries(test_kernels PRIVATE open_tilejit_kernels)
add_dependencies(test_kernels tilejit_cli)
target_compile_definitions(test_passes PRIVATE TILEJIT_PRINTED_PASSES="${CMAKE_CURRENT_SOURCE_DIR}/passes/printed/")
target_include_directories(test_passes PRIVATE ${PROJECT_SOURCE_DIR}/samples)
target_link_libraries(test_rows PRIVATE open_tilejit_kernels)

add_subdirectory(banks)
add_subdirectory(bench)
add_subdirectory(docs)
add_subdirectory(fake_libcuda)
add_subdirectory(fuzz)
add_subdirectory(page)

# add_python_test(NAME FILE ARGUMENT...). Those in pytorch/ are skipped without PyTorch, and also run on a GPU.
function(add_python_test name file)
  set(command Python::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${ARGN})
  add_test(NAME ${name} COMMAND ${command})
  set(tests ${name})
  if(name MATCHES ^pytorch/)
    add_gpu_tests(${name} ${command})
    list(APPEND tests ${gpu_tests})
  endif()
  set_tests_properties(${tests} PROPERTIES SKIP_RETURN_CODE 4
    ENVIRONMENT_MODIFICATION PYTHONPATH=path_list_prepend:${PROJECT_BINARY_DIR}/python)
  set_property(TEST ${tests} APPEND PROPERTY ENVIRONMENT TILEJIT_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
endfunction()

# These load the library into programs that aren't built with the sanitizers.
if(TILEJIT_BUILD_PYTHON AND NOT TILEJIT_SANITIZE)
  add_python_test(capi/python capi/python_test.py $<TARGET_FILE:bench_plain>)
  add_python_test(pytorch/operators pytorch/operators_test.py)
  add_python_test(pytorch/quantized pytorch/quantized_test.py)
  add_python_test(pytorch/makers pytorch/makers_test.py)
  add_python_test(pytorch/moe pytorch/moe_test.py)
  add_python_test(pytorch/serving pytorch/serving_test.py)
  add_python_test(pytorch/sampling pytorch/sampling_test.py)
  add_python_test(pytorch/attention_backward pytorch/attention_backward_test.py)
  add_python_test(pytorch/transformers pytorch/transformers_test.py)
  add_python_test(pytorch/distributed pytorch/distributed_test.py)
  add_python_test(pytorch/opinfo pytorch/opinfo_test.py)
  add_python_test(pytorch/frameworks pytorch/frameworks_test.py $<TARGET_FILE:bench_attention>)
  add_python_test(pytorch/training pytorch/training_test.py)
  add_python_test(pytorch/integration pytorch/integration_test.py $<TARGET_FILE:tilejit_cli>)
  add_python_test(pytorch/manual pytorch/manual_test.py)
  add_python_test(pytorch/engine pytorch/engine_test.py $<TARGET_FILE:engine> $<TARGET_FILE:engine_kernels>
    $<TARGET_FILE:tilejit_cli> $<TARGET_FILE_DIR:fake_libcuda>)
  add_python_test(pytorch/llama pytorch/llama_test.py $<TARGET_FILE:rotary>)
endif()
if(NOT TILEJIT_SANITIZE)
  set(package_settings -DBUILD=${PROJECT_BINARY_DIR} -DGENERATOR=${CMAKE_GENERATOR} -DCOMPILER=${CMAKE_CXX_COMPILER})
  add_test(NAME package/installed COMMAND ${CMAKE_COMMAND} ${package_settings}
    -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/package -P ${CMAKE_CURRENT_SOURCE_DIR}/package/check.cmake)
  set(gemm_sample ${CMAKE_CURRENT_SOURCE_DIR}/package/gemm/check.cmake)
  add_test(NAME package/tarball COMMAND ${CMAKE_COMMAND} ${package_settings} -DFROM=TGZ -P ${gemm_sample})
  # These build the library again or need Debian's tools, so they run only with `ctest -C slow`.
  add_test(NAME package/deb CONFIGURATIONS slow COMMAND ${CMAKE_COMMAND} ${package_settings} -DFROM=DEB -P ${gemm_sample})
  foreach(way wheel git)
    add_test(NAME package/pip_${way} CONFIGURATIONS slow COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/pip.sh
      ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR} ${way})
    set_tests_properties(package/pip_${way} PROPERTIES TIMEOUT 3600)
  endforeach()
  add_test(NAME package/fetch_content CONFIGURATIONS slow COMMAND ${CMAKE_COMMAND} ${package_settings} -DFROM=git
    -DNVRTC_HINT=${TILEJIT_NVRTC_HINT} -P ${gemm_sample})
endif()
