find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_library(bench_plain SHARED plain_programs.cpp)
target_include_directories(bench_plain PRIVATE ..)
target_link_libraries(bench_plain PUBLIC tilejit::tilejit)

add_executable(bench_host host.cpp host_launch.cpp host_serving.cpp plain_programs.cpp ../jit/allocation_count.cpp)
target_include_directories(bench_host PRIVATE .. ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/samples)
target_link_libraries(bench_host PRIVATE open_tilejit_kernels fmt::fmt CLI11::CLI11 nlohmann_json::nlohmann_json)
set_source_files_properties(../jit/allocation_count.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(host.cpp host_serving.cpp PROPERTIES COMPILE_OPTIONS -O0)  # they time no code of their own

add_library(bench_attention MODULE attention_plugin.cpp)
target_include_directories(bench_attention PRIVATE ..)
target_link_libraries(bench_attention PRIVATE tilejit::kernels)

add_test(NAME bench/host
  COMMAND Python::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/bench.py host --rounds 1 --build-dir ${PROJECT_BINARY_DIR}
          --json ${CMAKE_CURRENT_BINARY_DIR}/test.json)

add_library(bench_lessons MODULE lessons_plugin.cpp ../passes/spellings.cpp)
target_include_directories(bench_lessons PRIVATE .. ${PROJECT_SOURCE_DIR}/samples)
target_compile_options(bench_lessons PRIVATE -O0)
target_link_libraries(bench_lessons PRIVATE tilejit::tilejit)

file(GLOB catalogue_sources CONFIGURE_DEPENDS catalogue/*.cpp)
add_library(bench_catalogue MODULE ${catalogue_sources})
target_include_directories(bench_catalogue PRIVATE ${PROJECT_SOURCE_DIR}/samples)
target_compile_options(bench_catalogue PRIVATE -O0)
target_link_libraries(bench_catalogue PRIVATE tilejit::tilejit)
if(TILEJIT_BUILD_PYTHON AND NOT TILEJIT_SANITIZE)
  add_test(NAME bench/catalogue
    COMMAND Python::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/catalogue_test.py $<TARGET_FILE:bench_catalogue>)
  set_tests_properties(bench/catalogue PROPERTIES SKIP_RETURN_CODE 4
    ENVIRONMENT_MODIFICATION PYTHONPATH=path_list_prepend:${PROJECT_BINARY_DIR}/python
    ENVIRONMENT TILEJIT_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
endif()

# What `./run bench` builds of this folder: every program above.
get_directory_property(programs BUILDSYSTEM_TARGETS)
add_custom_target(bench_programs)
add_dependencies(bench_programs ${programs})

set(gemm_host ${PROJECT_SOURCE_DIR}/kernels/gemm/host)
add_library(gemm_cost_model MODULE gemm_costs/cost_model.cpp ${gemm_host}/candidates.cpp ${gemm_host}/cost_model.cpp
  ${gemm_host}/side.cpp ${gemm_host}/tuning_rules.cpp ${PROJECT_SOURCE_DIR}/kernels/weights/host/packed_form.cpp)
target_include_directories(gemm_cost_model PRIVATE ${PROJECT_SOURCE_DIR}/kernels)
target_link_libraries(gemm_cost_model PRIVATE tilejit::tilejit fmt::fmt)
if(NOT TILEJIT_SANITIZE)
  add_test(NAME bench/gemm_costs
    COMMAND Python::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/gemm_costs/model_test.py ${PROJECT_BINARY_DIR})
endif()

foreach(name chart turns workers)
  add_test(NAME bench/${name} COMMAND Python::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py)
endforeach()
add_test(NAME bench/published COMMAND Python::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/publish.py --check)
