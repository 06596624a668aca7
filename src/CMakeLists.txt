# Each library is whole, so there is no private ABI between them: a program links one or the other.
add_public_library(tilejit tilejit)
add_public_library(tilejit_runtime runtime)

# add_part(NAME FOLDER...): the folders' sources are one unity build. Those outside the compiler are in both libraries.
function(add_part part)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  add_library(tilejit_${part} OBJECT ${sources})
  target_include_directories(tilejit_${part} PRIVATE ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(tilejit_${part} PRIVATE fmt::fmt spdlog::spdlog)
  # Nobody replaces the library's functions, so calls between them may be inlined and need no PLT.
  target_compile_options(tilejit_${part} PRIVATE -fno-semantic-interposition -fvisibility-inlines-hidden
    -ffunction-sections)
  target_sources(tilejit PRIVATE $<TARGET_OBJECTS:tilejit_${part}>)
  if(ARGN MATCHES "^(base|target|runtime)")
    target_sources(tilejit_runtime PRIVATE $<TARGET_OBJECTS:tilejit_${part}>)
  endif()
  if(part STREQUAL base)
    target_precompile_headers(tilejit_base PRIVATE <algorithm> <fmt/format.h> <functional> <map> <memory>
      <optional> <set> <span> <string> <unordered_map> <unordered_set> <variant> <vector>)
  else()
    target_precompile_headers(tilejit_${part} REUSE_FROM tilejit_base)
  endif()
endfunction()

add_part(base base)
add_part(artifact target runtime/artifact)
add_part(cache runtime/cache)
add_part(driver runtime/driver)
add_part(launch runtime/launch runtime/tune runtime/capi)
foreach(part layout ir lang lower thread codegen)
  add_part(${part} compiler/${part})
endforeach()
add_part(analysis compiler/analysis compiler/in_place)
add_part(passes compiler/passes compiler/normalize compiler/select compiler/schedule compiler/sync)
foreach(part sim picture explain)
  add_part(${part} inspect/${part})
endforeach()
add_part(jit jit compiler/nvrtc)
target_sources(tilejit_runtime PRIVATE runtime/without_gpu.cpp)
target_include_directories(tilejit_runtime PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})

foreach(library tilejit tilejit_runtime)
  target_link_libraries(${library} PRIVATE fmt::fmt spdlog::spdlog Threads::Threads ${CMAKE_DL_LIBS})
  # CMake refuses a program that links both, whose symbols would go to whichever came first.
  set_target_properties(${library} PROPERTIES
    INTERFACE_TILEJIT_LIBRARY ${library} COMPATIBLE_INTERFACE_STRING TILEJIT_LIBRARY)
endforeach()
# GCC 14 sees a fault in fmt 9's float printing, which spdlog instantiates here.
target_compile_options(tilejit_base PRIVATE "$<$<CXX_COMPILER_ID:GNU>:-Wno-array-bounds;-Wno-stringop-overflow>")
target_compile_definitions(tilejit_jit PRIVATE TILEJIT_NVRTC_HINT="${TILEJIT_NVRTC_HINT}")
target_compile_definitions(tilejit_cache PRIVATE TILEJIT_RELEASE="${PROJECT_VERSION}")

find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)  # used as a header alone
target_include_directories(tilejit_cache SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
include(fingerprint.cmake)
add_fingerprint(tilejit_cache)

include(embed.cmake)
embed_text(tilejit_picture inspect/picture/page.css)
embed_text(tilejit_picture inspect/picture/viewer.js)
embed_text(tilejit_explain inspect/explain/report.css)
