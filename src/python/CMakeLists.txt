# The package, which the build folder has in python/.
file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(tilejit_python NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN tilejit ${sources})
target_link_libraries(tilejit_python PRIVATE tilejit::kernels)
set(package ${PROJECT_BINARY_DIR}/python/tilejit)
set_target_properties(tilejit_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package}
  INSTALL_RPATH $ORIGIN/prefix/lib)

file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tilejit tilejit/*)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tilejit/${entry} ${package}/${entry} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS tilejit_python DESTINATION ${SKBUILD_PLATLIB_DIR}/tilejit)
endif()
