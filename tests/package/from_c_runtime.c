/* A ready operation from a bundle, through the runtime library alone. Usage: from_c_runtime BUNDLE */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <tilejit/tilejit.h>

static int failure(void) {
  fprintf(stderr, "%s\n", tilejit_last_error());
  return 1;
}

/* A program would have its memory from CUDA's runtime. */
static void* allocate_on_gpu(size_t bytes) {
  void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  int (*retain)(void**, int), (*push)(void*), (*allocate)(void**, size_t), (*init)(unsigned);
  void *context = NULL, *memory = NULL;
  *(void**)&init = dlsym(driver, "cuInit");
  *(void**)&retain = dlsym(driver, "cuDevicePrimaryCtxRetain");
  *(void**)&push = dlsym(driver, "cuCtxPushCurrent_v2");
  *(void**)&allocate = dlsym(driver, "cuMemAlloc_v2");
  return init(0) || retain(&context, 0) || push(context) || allocate(&memory, bytes) ? NULL : memory;
}

int main(int argc, char** argv) {
  tilejit_bundle* bundle = NULL;
  tilejit_operation* rms_norm = NULL;
  if (argc != 2 || tilejit_bundle_open(argv[1], &bundle) ||
      tilejit_bundle_operation_create(bundle, "rms_norm", &rms_norm))
    return failure();

  int64_t shape[] = {2, 8, 128};
  const tilejit_tensor x = {.dtype = "bf16", .data = allocate_on_gpu(2 * 8 * 128 * 2), .shape = shape, .rank = 3};
  tilejit_tensor out = x;
  out.data = allocate_on_gpu(2 * 8 * 128 * 2);
  const tilejit_named_value values[] = {{"x", {TILEJIT_TENSOR, {.tensor = &x}}},
                                        {"out", {TILEJIT_TENSOR, {.tensor = &out}}},
                                        {"eps", {TILEJIT_REAL, {.real = 1e-6}}}};
  if (tilejit_operation_launch(rms_norm, values, 3, NULL)) return failure();

  shape[2] = 64;
  if (tilejit_operation_launch(rms_norm, values, 3, NULL) != TILEJIT_ERROR ||
      !strstr(tilejit_last_error(), "tilejit warm"))
    return failure();
  tilejit_operation_destroy(rms_norm);
  tilejit_bundle_close(bundle);
  return 0;
}
