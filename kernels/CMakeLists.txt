# A plugin like any user's: it sees the public headers alone. What is in a host/ folder is also in tilejit::runtime.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(REMOVE_ITEM sources bundled_jits.cpp)
set(host_sources ${sources})
list(FILTER host_sources INCLUDE REGEX "(^|/)host/")
list(REMOVE_ITEM sources ${host_sources})

add_library(tilejit_hosts OBJECT ${host_sources})
add_library(tilejit_tracers OBJECT ${sources})
add_library(tilejit_bundled_jits OBJECT bundled_jits.cpp)
foreach(part tilejit_hosts tilejit_tracers tilejit_bundled_jits)
  target_include_directories(${part} PRIVATE ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${part} PRIVATE fmt::fmt)
  target_compile_options(${part} PRIVATE -fno-semantic-interposition -fvisibility-inlines-hidden)
endforeach()

add_public_library(tilejit_kernels kernels $<TARGET_OBJECTS:tilejit_hosts> $<TARGET_OBJECTS:tilejit_tracers>)
target_link_libraries(tilejit_kernels PUBLIC tilejit::tilejit PRIVATE fmt::fmt)
target_sources(tilejit_runtime PRIVATE $<TARGET_OBJECTS:tilejit_hosts> $<TARGET_OBJECTS:tilejit_bundled_jits>)
