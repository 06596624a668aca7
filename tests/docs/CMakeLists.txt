add_test(NAME docs/links COMMAND Python::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/links_test.py)
add_test(NAME docs/imports COMMAND Python::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/imports_test.py)
add_test(NAME docs/pictures COMMAND Python::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/pictures_test.py
  $<TARGET_FILE:tilejit_cli>)

if(NOT TILEJIT_SANITIZE)  # the manual's programs aren't built with the sanitizers
  add_test(NAME docs/code COMMAND Python::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/code_test.py ${CMAKE_CXX_COMPILER}
    $<TARGET_FILE:tilejit_command> $<TARGET_FILE:tilejit_kernels> $<TARGET_FILE:tilejit>)
  add_test(NAME docs/targets COMMAND tilejit_cli warm ${CMAKE_CURRENT_SOURCE_DIR}/targets.json --quiet
    --cache-dir ${CMAKE_CURRENT_BINARY_DIR}/cache)
endif()
