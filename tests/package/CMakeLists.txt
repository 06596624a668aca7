# A user's project, which sees only the installed package.
cmake_minimum_required(VERSION 3.25)
project(user LANGUAGES C CXX)
find_package(tilejit 0.1 REQUIRED)

add_executable(from_c from_c.c)
set_target_properties(from_c PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_link_libraries(from_c PRIVATE tilejit::tilejit)

add_executable(from_c_runtime from_c_runtime.c)
set_target_properties(from_c_runtime PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_link_libraries(from_c_runtime PRIVATE tilejit::runtime ${CMAKE_DL_LIBS})

add_subdirectory(../../samples/deployment deployment)

set(walk_through ${PROJECT_SOURCE_DIR}/walk_through.sh $<TARGET_FILE:model_tilejit> $<TARGET_FILE:develop>)
# Its kernels write nothing, so new memory must always hold the same.
set(on_fake_gpu ${CMAKE_COMMAND} -E env MALLOC_PERTURB_=1 LD_LIBRARY_PATH=${FAKE_DRIVER_DIR})
if(NOT EXISTS /dev/nvidiactl)
  set(on_a_gpu ${on_fake_gpu})
endif()
add_custom_target(check
  COMMAND ${CMAKE_COMMAND} -E env TILEJIT_BUNDLE=deployment/model.tjb TILEJIT_SEALED=1 $<TARGET_FILE:develop> sim:sm_90a
  COMMAND model_tilejit warm ${PROJECT_SOURCE_DIR}/../../samples/deployment/manifest.json --bundle deployment/model.tjb --check
  COMMAND ${walk_through} $<TARGET_FILE:develop> sim:sm_90a
  COMMAND ${on_a_gpu} ${walk_through} $<TARGET_FILE:serve> cuda:0
  COMMAND ${on_fake_gpu} $<TARGET_FILE:from_c_runtime> deployment/model.tjb
  COMMAND ${PROJECT_SOURCE_DIR}/runtime_alone.sh $<TARGET_FILE:serve> $<TARGET_FILE:tilejit::runtime>
  COMMAND from_c $<TARGET_FILE_DIR:tilejit::tilejit>/libtilejit_kernels.so)
add_dependencies(check model_bundle develop serve from_c_runtime model_tilejit)

# Lesson 13's CUDA program is built where there is a toolkit, and runs on the GPU that its manifest names.
if(TARGET own_memory)
  add_dependencies(check own_memory)
  execute_process(COMMAND nvidia-smi --query-gpu=name --format=csv,noheader OUTPUT_VARIABLE gpu ERROR_QUIET)
  if(gpu MATCHES "^NVIDIA H100 80GB HBM3")
    add_custom_command(TARGET check POST_BUILD COMMAND ${CMAKE_COMMAND} -E env TILEJIT_BUNDLE=deployment/model.tjb
      $<TARGET_FILE:own_memory>)
  else()
    message(STATUS "No H100 SXM found: own_memory is built, but not run")
  endif()
endif()
