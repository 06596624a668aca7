# The tests' fake driver as a libcuda.so.1, for programs that link only public libraries. Its kernels do nothing.
set(driver_header ${PROJECT_SOURCE_DIR}/src/runtime/driver/driver.hpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${driver_header})
file(STRINGS ${driver_header} exports REGEX "visit\\(\"cu")
list(TRANSFORM exports REPLACE " *visit\\(\"([A-Za-z0-9_]+)\", ([a-z_]+)\\).*" "EXPORT(\\1, \\2)")
list(JOIN exports "\n" exports)
configure_file(exports.cpp.in exports.cpp @ONLY)

add_library(fake_libcuda SHARED ${CMAKE_CURRENT_BINARY_DIR}/exports.cpp ../support/fake_driver.cpp)
target_include_directories(fake_libcuda PRIVATE .. ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(fake_libcuda PRIVATE fmt::fmt)
target_compile_options(fake_libcuda PRIVATE -O1 -fvisibility=hidden)
set_target_properties(fake_libcuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
