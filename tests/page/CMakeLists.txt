add_library(page_plugin MODULE plugin.cpp)
target_compile_options(page_plugin PRIVATE -O0)
target_link_libraries(page_plugin PRIVATE tilejit::tilejit)

add_test(NAME page/chromium COMMAND Python::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/page_test.py
  $<TARGET_FILE:tilejit_cli> $<TARGET_FILE:page_plugin>)
set_tests_properties(page/chromium PROPERTIES SKIP_RETURN_CODE 4)
