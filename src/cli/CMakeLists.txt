find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

# The command is a library, so that a program can run it with its own kernels linked in.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/main.cpp)
add_library(tilejit_command SHARED ${sources})
add_library(tilejit::command ALIAS tilejit_command)
set_target_properties(tilejit_command PROPERTIES EXPORT_NAME command)
target_include_directories(tilejit_command PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tilejit_command PUBLIC tilejit::tilejit
  PRIVATE tilejit::kernels fmt::fmt CLI11::CLI11 nlohmann_json::nlohmann_json)
# Optimising CLI11 doubles its compile time and gains nothing.
set_source_files_properties(run_command.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_DEFINITIONS TILEJIT_VERSION="${PROJECT_VERSION}")

add_executable(tilejit_cli main.cpp)
add_executable(tilejit::cli ALIAS tilejit_cli)
set_target_properties(tilejit_cli PROPERTIES EXPORT_NAME cli OUTPUT_NAME tilejit
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_link_libraries(tilejit_cli PRIVATE tilejit::command)
