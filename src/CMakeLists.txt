add_library(tilejit SHARED)
add_library(tilejit::tilejit ALIAS tilejit)
target_include_directories(tilejit PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(tilejit PUBLIC cxx_std_20)

foreach(part support artifact layout ir thread lang passes lower codegen sim cache cuda picture explain jit capi)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${part}/*.cpp)
  if(sources)
    add_library(tilejit_${part} OBJECT ${sources})
    target_include_directories(tilejit_${part} PRIVATE ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
    target_link_libraries(tilejit_${part} PRIVATE fmt::fmt spdlog::spdlog)
    # Nobody replaces the library's functions, so calls between them may be inlined and need no PLT.
    target_compile_options(tilejit_${part} PRIVATE -fno-semantic-interposition -fvisibility-inlines-hidden)
    target_sources(tilejit PRIVATE $<TARGET_OBJECTS:tilejit_${part}>)
    if(part STREQUAL support)
      target_precompile_headers(tilejit_support PRIVATE <algorithm> <fmt/format.h> <functional> <map> <memory>
        <optional> <set> <span> <string> <unordered_map> <unordered_set> <variant> <vector>)
    else()
      target_precompile_headers(tilejit_${part} REUSE_FROM tilejit_support)
    endif()
  endif()
endforeach()
target_link_libraries(tilejit PRIVATE fmt::fmt spdlog::spdlog Threads::Threads ${CMAKE_DL_LIBS})
# GCC 14 sees a fault in fmt 9's float printing, which spdlog instantiates here.
target_compile_options(tilejit_support PRIVATE "$<$<CXX_COMPILER_ID:GNU>:-Wno-array-bounds;-Wno-stringop-overflow>")
target_compile_definitions(tilejit_cuda PRIVATE TILEJIT_NVRTC_HINT="${TILEJIT_NVRTC_HINT}")
target_compile_definitions(tilejit_cache PRIVATE TILEJIT_RELEASE="${PROJECT_VERSION}")

find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)  # used as a header alone
target_include_directories(tilejit_cache SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
include(fingerprint.cmake)
add_fingerprint(tilejit_cache)

include(embed.cmake)
embed_text(tilejit_picture picture/page.css)
embed_text(tilejit_picture picture/viewer.js)
embed_text(tilejit_explain explain/report.css)
