# The disk cache's keys include a hash of the compiler's sources, so that no build serves another build's code.
# Included, this file defines add_fingerprint(TARGET); the build then runs it as a script.

set(root ${CMAKE_CURRENT_LIST_DIR})
set(template ${root}/runtime/cache/fingerprint.cpp.in)

set(patterns base target runtime compiler)
list(TRANSFORM patterns REPLACE ".+" "${root}/\\0/*")

if(CMAKE_SCRIPT_MODE_FILE)
  file(GLOB_RECURSE inputs RELATIVE ${root} ${patterns})
  # What the tracer records is hashed at run time, and the others only ask for code.
  list(FILTER inputs EXCLUDE REGEX "^(compiler/lang|runtime/(launch|tune|capi))/")
  set(hashes "")
  foreach(input IN LISTS inputs)
    file(SHA256 ${root}/${input} hash)
    string(APPEND hashes "${input} ${hash}\n")
  endforeach()
  string(SHA256 fingerprint "${hashes}")
  configure_file(${template} ${OUTPUT} @ONLY)  # Leaves the file alone if nothing changed.
  return()
endif()

file(GLOB_RECURSE fingerprint_inputs CONFIGURE_DEPENDS ${patterns})

function(add_fingerprint target)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/fingerprint.cpp)
  # A removed source leaves no newer file behind, but it changes this list.
  set(listing ${CMAKE_CURRENT_BINARY_DIR}/fingerprint_inputs.txt)
  file(CONFIGURE OUTPUT ${listing} CONTENT "@fingerprint_inputs@" @ONLY)
  add_custom_command(OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${output} -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    DEPENDS ${fingerprint_inputs} ${listing} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    COMMENT "Hashing the compiler's sources" VERBATIM)
  target_sources(${target} PRIVATE ${output})
endfunction()
