find_package(CLI11 REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "(_test|/main)\\.cpp$")
add_library(fuzzer STATIC ${sources})
target_include_directories(fuzzer PUBLIC ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(fuzzer PUBLIC open_tilejit fmt::fmt)
target_compile_options(fuzzer PUBLIC -O0)
target_precompile_headers(fuzzer PRIVATE <fmt/format.h> <functional> <random> <set> <tilejit/tilejit.hpp>)

target_link_libraries(test_fuzz PRIVATE fuzzer)

add_executable(tilejit_fuzz main.cpp)
target_link_libraries(tilejit_fuzz PRIVATE fuzzer CLI11::CLI11)
set_target_properties(tilejit_fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

foreach(target sm_90a sm_80 sm_90+tma sm_90)
  add_test(NAME fuzz/${target} COMMAND tilejit_fuzz --device sim:${target} --count 500 --seconds 25)
endforeach()
