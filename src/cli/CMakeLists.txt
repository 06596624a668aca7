find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/(main|with_library)\\.cpp$")
add_library(tilejit_subcommands OBJECT ${sources})
target_include_directories(tilejit_subcommands PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tilejit_subcommands PRIVATE fmt::fmt CLI11::CLI11 nlohmann_json::nlohmann_json)
# Optimising CLI11 doubles its compile time and gains nothing.
set_source_files_properties(run_command.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_DEFINITIONS TILEJIT_VERSION="${PROJECT_VERSION}")
target_sources(tilejit PRIVATE $<TARGET_OBJECTS:tilejit_subcommands>)

# The command is a library, so that a program can run it with its own kernels linked in.
add_public_library(tilejit_command command with_library.cpp)
target_link_libraries(tilejit_command PUBLIC tilejit::tilejit PRIVATE tilejit::kernels)

add_executable(tilejit_cli main.cpp)
add_executable(tilejit::cli ALIAS tilejit_cli)
set_target_properties(tilejit_cli PROPERTIES EXPORT_NAME cli OUTPUT_NAME tilejit
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_link_libraries(tilejit_cli PRIVATE tilejit::command)
