cmake_minimum_required(VERSION 3.25)
project(tilejit VERSION 0.2.0 LANGUAGES CXX)

option(TILEJIT_BUILD_TESTS "Build the tests, samples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(TILEJIT_BUILD_COMMAND "Build the tilejit command, which needs CLI11 and nlohmann-json" ${PROJECT_IS_TOP_LEVEL})
option(TILEJIT_BUILD_PYTHON "Build the Python module, which needs nanobind" OFF)
option(TILEJIT_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
set(TILEJIT_UNITY_BATCH 0 CACHE STRING "How many source files are compiled as one; 0 is all of a target's")
set(TILEJIT_NVRTC_HINT "" CACHE PATH "A folder with libnvrtc.so, tried at run time where there is no CUDA toolkit")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)  # an edit to the library relinks no test
# Most of a small file's compile time goes to the standard headers, so a target's files are compiled together.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE ${TILEJIT_UNITY_BATCH})
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")  # builds sooner
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # Once it has inlined std::string's operator+, GCC 12 sees faults there that don't exist.
  add_compile_options("$<$<CONFIG:Release>:-Wno-restrict;-Wno-array-bounds;-Wno-stringop-overread>")
endif()
if(TILEJIT_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=address,undefined)
endif()

include(GNUInstallDirs)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(Threads REQUIRED)

include(cmake/libraries.cmake)
add_subdirectory(src)
add_subdirectory(kernels)
if(TILEJIT_BUILD_COMMAND OR TILEJIT_BUILD_TESTS)
  add_subdirectory(src/cli)
endif()

if(TILEJIT_BUILD_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
    OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG REQUIRED)
  add_subdirectory(src/python)
endif()

include(cmake/package.cmake)

if(TILEJIT_BUILD_TESTS)
  enable_testing()

  # Adds the command as a test for each of a GPU's code paths, and lists them in gpu_tests. Status 4 means that there is no GPU.
  function(add_gpu_tests name)
    set(tests ${name}.gpu ${name}.gpu.cp_async ${name}.gpu.tma_mma)
    foreach(test IN LISTS tests)
      add_test(NAME ${test} COMMAND ${ARGN})
    endforeach()
    set_tests_properties(${tests} PROPERTIES ENVIRONMENT TILEJIT_TEST_DEVICE=cuda:0 LABELS gpu SKIP_RETURN_CODE 4)
    set_property(TEST ${name}.gpu.cp_async APPEND PROPERTY ENVIRONMENT TILEJIT_ARCH=sm_90)
    set_property(TEST ${name}.gpu.tma_mma APPEND PROPERTY ENVIRONMENT TILEJIT_ARCH=sm_90+tma)
    set(gpu_tests ${tests} PARENT_SCOPE)
  endfunction()

  add_subdirectory(samples)
  add_subdirectory(tests)
endif()
