# A user's project around the README's GEMM. It fetches tilejit if it is given a URL, and finds it otherwise.
cmake_minimum_required(VERSION 3.25)
project(gemm_user LANGUAGES CXX)

if(GIT_URL)
  include(FetchContent)
  FetchContent_Declare(tilejit GIT_REPOSITORY ${GIT_URL} GIT_TAG ${GIT_TAG})
  FetchContent_MakeAvailable(tilejit)
else()
  find_package(tilejit 0.1 REQUIRED)
endif()

file(READ ${README} readme)
string(REGEX MATCH "```cpp\n([^`]*)```" readme "${readme}")
file(WRITE ${PROJECT_BINARY_DIR}/gemm_relu.cpp "${CMAKE_MATCH_1}")
add_executable(gemm_relu ${PROJECT_BINARY_DIR}/gemm_relu.cpp)
target_link_libraries(gemm_relu PRIVATE tilejit::tilejit)
