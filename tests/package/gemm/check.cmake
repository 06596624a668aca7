# Builds and runs the README's GEMM in a temporary folder. FROM is TGZ or DEB, for that package of the build in BUILD, or
# git, for the checkout's last commit.
function(run)
  execute_process(COMMAND ${ARGV} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

function(read_line variable)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE line OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} ${line} PARENT_SCOPE)
endfunction()

file(REAL_PATH ${CMAKE_CURRENT_LIST_DIR}/../../.. root)
read_line(scratch mktemp -d)
set(ENV{TILEJIT_CACHE_DIR} ${scratch}/cache)
file(COPY ${CMAKE_CURRENT_LIST_DIR}/CMakeLists.txt DESTINATION ${scratch}/source)

if(NOT FROM STREQUAL git)
  run(${CMAKE_CPACK_COMMAND} -G ${FROM} --config ${BUILD}/CPackConfig.cmake -B ${scratch})
  file(GLOB archive ${scratch}/tilejit*.tar.gz ${scratch}/tilejit*.deb)
  if(FROM STREQUAL DEB)
    run(dpkg-deb --extract ${archive} ${scratch}/unpacked)
  else()
    file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${scratch}/unpacked)
  endif()
  file(GLOB prefix ${scratch}/unpacked/*)
  run(${prefix}/bin/tilejit list rms_norm)
  set(settings -DCMAKE_PREFIX_PATH=${prefix})
else()
  read_line(commit git -C ${root} rev-parse HEAD)
  set(settings -DGIT_URL=file://${root} -DGIT_TAG=${commit} -DTILEJIT_NVRTC_HINT=${NVRTC_HINT})
endif()

run(${CMAKE_COMMAND} -S ${scratch}/source -B ${scratch}/build -G "${GENERATOR}" -DCMAKE_CXX_COMPILER=${COMPILER}
    -DREADME=${root}/README.md ${settings})
run(${CMAKE_COMMAND} --build ${scratch}/build --target gemm_relu)
run(${scratch}/build/gemm_relu)
file(REMOVE_RECURSE ${scratch})
