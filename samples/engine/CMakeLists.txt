# A project of its own; see README.md.
cmake_minimum_required(VERSION 3.25)
project(engine LANGUAGES CXX)
if(NOT TARGET tilejit::tilejit)
  find_package(tilejit 0.2 REQUIRED)
endif()
find_package(fmt REQUIRED)

# Also a plugin, for `tilejit warm`.
add_library(engine_kernels SHARED kernels.cpp)
target_link_libraries(engine_kernels PUBLIC tilejit::kernels)

add_executable(engine checkpoint.cpp config.cpp engine.cpp fields.cpp linear.cpp main.cpp model.cpp rope.cpp steps.cpp)
target_link_libraries(engine PRIVATE engine_kernels fmt::fmt)
