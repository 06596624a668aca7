# Installs the build in BUILD under SCRATCH, then builds and runs this folder's project against it.
function(run)
  execute_process(COMMAND ${CMAKE_COMMAND} ${ARGV} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

file(REMOVE_RECURSE ${SCRATCH})
set(ENV{TILEJIT_CACHE_DIR} ${SCRATCH}/cache)
run(--install ${BUILD} --prefix ${SCRATCH}/prefix)
run(-S ${CMAKE_CURRENT_LIST_DIR} -B ${SCRATCH}/build -G "${GENERATOR}" -DCMAKE_CXX_COMPILER=${COMPILER}
    -DCMAKE_PREFIX_PATH=${SCRATCH}/prefix -DFAKE_DRIVER_DIR=${BUILD}/tests/fake_libcuda)
run(--build ${SCRATCH}/build --target check)
