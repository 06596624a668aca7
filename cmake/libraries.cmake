# Before 1.0, each minor release has an ABI of its own.
set(abi_version ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

include(cmake/exports.cmake)
set(exports ${PROJECT_BINARY_DIR}/exports.map)
write_exports(${exports})

# add_public_library(TARGET NAME SOURCE...): tilejit::NAME, which exports only what the public headers declare.
function(add_public_library target name)
  add_library(${target} SHARED ${ARGN})
  add_library(tilejit::${name} ALIAS ${target})
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports},--gc-sections)
  if(NOT TILEJIT_SANITIZE)
    target_link_options(${target} PRIVATE LINKER:--no-undefined)
  endif()
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name} SOVERSION ${abi_version} INSTALL_RPATH $ORIGIN
    LINK_DEPENDS ${exports})
endfunction()
