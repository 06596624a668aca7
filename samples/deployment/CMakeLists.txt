# A project of its own, whose build compiles the GPU code into model.tjb. That needs NVRTC, but no GPU.
#
#   cmake -B build -DCMAKE_PREFIX_PATH=where/tilejit/is && cmake --build build
#   TILEJIT_BUNDLE=build/model.tjb build/serve
cmake_minimum_required(VERSION 3.25)
project(deployment LANGUAGES CXX)
find_package(tilejit 0.2 REQUIRED)

add_library(model_kernels SHARED model_kernels.cpp)
target_link_libraries(model_kernels PUBLIC tilejit::tilejit)

add_executable(develop serve.cpp)
target_link_libraries(develop PRIVATE model_kernels tilejit::kernels)

add_executable(serve serve.cpp bundled_kernels.cpp)
target_link_libraries(serve PRIVATE tilejit::runtime)

find_package(CUDAToolkit QUIET)
if(TARGET CUDA::cudart_static)
  add_executable(own_memory own_memory.cpp)
  target_link_libraries(own_memory PRIVATE tilejit::runtime CUDA::cudart_static)
endif()

add_custom_command(OUTPUT model.tjb
  COMMAND tilejit::cli warm ${PROJECT_SOURCE_DIR}/manifest.json --plugin $<TARGET_FILE:model_kernels> --bundle model.tjb
  DEPENDS manifest.json model_kernels tilejit::cli $<TARGET_FILE:tilejit::tilejit> $<TARGET_FILE:tilejit::kernels>
  VERBATIM)
add_custom_target(model_bundle ALL DEPENDS model.tjb)

# The other way to bring your kernels: a command with them linked in, which needs no --plugin.
add_executable(model_tilejit model_tilejit.cpp)
target_link_libraries(model_tilejit PRIVATE model_kernels tilejit::command)
