/* The C interface: launches registered kernels on the caller's memory. Thread-safe; no exception crosses it. */
#ifndef TILEJIT_TILEJIT_H
#define TILEJIT_TILEJIT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tilejit_status {
  TILEJIT_OK = 0,
  TILEJIT_ERROR = 1,
  TILEJIT_OUT_OF_HOST_MEMORY = 2,
  TILEJIT_WORKSPACE_TOO_SMALL = 3
} tilejit_status;

/** Why this thread's latest failed call failed. Valid until its next one. */
const char* tilejit_last_error(void);

/** Memory that the caller owns. */
typedef struct tilejit_tensor {
  /** "cuda:0", or null for the GPU that holds the data. For host memory "interpreter", "sim:sm_90a" or "sim:sm_80". */
  const char* device;
  const char* dtype; /**< "f16", "bf16", "i32" and so on, as in the kernel language. */
  void* data;
  const int64_t* shape;
  const int64_t* strides; /**< In elements. Null means dense, with the last index changing fastest. */
  int32_t rank;
  int32_t read_only; /**< Unless this is 0, the tensor can't be an output. */
} tilejit_tensor;

enum {
  TILEJIT_INTEGER = 0,
  TILEJIT_UNSIGNED = 1,
  TILEJIT_REAL = 2,
  TILEJIT_BOOLEAN = 3,
  TILEJIT_TEXT = 4,
  TILEJIT_TENSOR = 5
};

/** A shape parameter (a number, or text, which also names a dtype) or a launch argument (a number or a tensor). */
typedef struct tilejit_value {
  int32_t kind;
  union {
    int64_t integer; /**< A boolean too. */
    uint64_t unsigned_integer;
    double real;
    const char* text;
    const tilejit_tensor* tensor;
  } as;
} tilejit_value;

typedef struct tilejit_named_value {
  const char* name;
  tilejit_value value;
} tilejit_named_value;

/** A kernel whose shape parameters are fixed. */
typedef struct tilejit_function tilejit_function;

/** Loads a shared library for good, and calls its tilejit_register_kernels. */
tilejit_status tilejit_load_plugin(const char* path);

/** Defined by a plugin, not by tilejit: calls tilejit::register_kernel for each of its kernels. It may throw. */
void tilejit_register_kernels(void);

/** Fixes the parameters of a registered kernel, by position if `names` is null. With names, those that are left out
 * take their defaults, which may follow the GPU of each launch. On failure `*function` is null. */
tilejit_status tilejit_function_create(const char* kernel, const char* const* names, const tilejit_value* parameters,
                                       size_t count, tilejit_function** function);

/** Takes null too. Launches that are under way are unharmed. */
void tilejit_function_destroy(tilejit_function* function);

/** Checks the arguments, compiles on first use, and launches without waiting. `stream` is a cudaStream_t or null. */
tilejit_status tilejit_function_launch(const tilejit_function* function, const tilejit_value* arguments, size_t count,
                                       void* stream);

/** The scratch memory that such a launch needs, which tilejit_function_launch takes from tilejit's own pool. Often 0.
 */
tilejit_status tilejit_function_workspace_bytes(const tilejit_function* function, const tilejit_value* arguments,
                                                size_t count, void* stream, size_t* bytes);

/** Launches with the caller's scratch memory, which is on the tensors' device and aligned to 256 bytes. If `bytes` is
 * too few, this launches nothing and returns TILEJIT_WORKSPACE_TOO_SMALL. */
tilejit_status tilejit_function_launch_with_workspace(const tilejit_function* function, const tilejit_value* arguments,
                                                      size_t count, void* stream, void* workspace, size_t bytes);

/** Sets `*written` to 1 if a launch may write that argument, counting from 0, and else to 0. */
tilejit_status tilejit_function_argument_is_written(const tilejit_function* function, size_t index, int32_t* written);

/** The name of a launch's argument, counting from 0. It is valid until the function is destroyed. */
tilejit_status tilejit_function_argument_name(const tilejit_function* function, size_t index, const char** name);

/** The CUDA source for a target such as "sm_90a". It is valid until this thread asks for another. The runtime library
   has no sources. */
tilejit_status tilejit_function_source(const tilejit_function* function, const char* target, const char** source);

/** Compiled kernels, which need neither their plugins nor NVRTC. */
typedef struct tilejit_bundle tilejit_bundle;

/** Reads and verifies the whole file. On failure `*bundle` is null. */
tilejit_status tilejit_bundle_open(const char* path, tilejit_bundle** bundle);

/** Like tilejit_function_create, for a kernel of the bundle. The function launches only the code that is there. */
tilejit_status tilejit_bundle_function_create(const tilejit_bundle* bundle, const char* kernel,
                                              const char* const* names, const tilejit_value* parameters, size_t count,
                                              tilejit_function** function);

/** Takes null too. The bundle's functions are unharmed. */
void tilejit_bundle_close(tilejit_bundle* bundle);

/** A ready operation, which chooses its kernel's parameters as it does in C++. Link with tilejit::kernels or
 * tilejit::runtime. */
typedef struct tilejit_operation tilejit_operation;

/** `name` is one such as "gemm", or that of a plugin's or the runtime's bundle's with its own epilogue or rules. On
 * failure `*operation` is null. */
tilejit_status tilejit_operation_create(const char* name, tilejit_operation** operation);

/** The same from a bundle. The operation launches only the code that is there. */
tilejit_status tilejit_bundle_operation_create(const tilejit_bundle* bundle, const char* name,
                                               tilejit_operation** operation);

/** Takes null too. */
void tilejit_operation_destroy(tilejit_operation* operation);

/** `values` are the members of C++'s arguments, options and tuning, in any order. Enumerators are text, and each of an
 * epilogue's or a rule's own arguments is called "extra". Otherwise these three are like a function's. */
tilejit_status tilejit_operation_launch(const tilejit_operation* operation, const tilejit_named_value* values,
                                        size_t count, void* stream);
tilejit_status tilejit_operation_workspace_bytes(const tilejit_operation* operation, const tilejit_named_value* values,
                                                 size_t count, void* stream, size_t* bytes);
tilejit_status tilejit_operation_launch_with_workspace(const tilejit_operation* operation,
                                                       const tilejit_named_value* values, size_t count, void* stream,
                                                       void* workspace, size_t bytes);

/** For an operation that decides its output's shape, as pack_weights does. `shape` has room for 8 extents. */
tilejit_status tilejit_operation_output_shape(const tilejit_operation* operation, const tilejit_named_value* values,
                                              size_t count, int64_t* shape, int* rank);

/** Times the operation's tunings for such a launch, and stores the winner for later ones. Writes to no argument. */
tilejit_status tilejit_operation_tune(const tilejit_operation* operation, const tilejit_named_value* values,
                                      size_t count, void* stream);

/** Waits for the code that launches with the option "background" have asked for. */
tilejit_status tilejit_wait_for_background(void);

#ifdef __cplusplus
}
#endif

#endif
