// The ready operations' part of the C interface.
#include <algorithm>
#include <tilejit/c_bridge.hpp>
#include <tilejit/kernels/operation.hpp>

struct tilejit_operation {
  tilejit::kernels::Operation operation;
};

namespace {

using tilejit::detail::guarded;
using tilejit::detail::required;

template <class Find>
tilejit_status create_operation(const char* name, tilejit_operation** operation, const Find& find) {
  return guarded([&] {
    *required(operation, "the place for the operation") = nullptr;
    *operation = new tilejit_operation{tilejit::kernels::Operation(find(required(name, "the operation's name")))};
  });
}

std::vector<tilejit::NamedValue> values_for(const tilejit_operation* operation, const tilejit_named_value* values,
                                            size_t count) {
  return tilejit::detail::to_named_values(required(operation, "the operation")->operation.name(), values, count);
}

tilejit::PreparedLaunch prepared(const tilejit_operation* operation, const tilejit_named_value* values, size_t count) {
  const std::vector<tilejit::NamedValue> named = values_for(operation, values, count);
  return operation->operation.prepare(named);
}

}  // namespace

tilejit_status tilejit_operation_create(const char* name, tilejit_operation** operation) {
  return create_operation(name, operation, [](std::string_view given) { return given; });
}

tilejit_status tilejit_bundle_operation_create(const tilejit_bundle* bundle, const char* name,
                                               tilejit_operation** operation) {
  return create_operation(name, operation,
                          [&](std::string_view given) { return required(bundle, "the bundle")->bundle.kernel(given); });
}

void tilejit_operation_destroy(tilejit_operation* operation) { delete operation; }

tilejit_status tilejit_operation_launch(const tilejit_operation* operation, const tilejit_named_value* values,
                                        size_t count, void* stream) {
  return guarded([&] { prepared(operation, values, count)(static_cast<CUstream_st*>(stream)); });
}

tilejit_status tilejit_operation_workspace_bytes(const tilejit_operation* operation, const tilejit_named_value* values,
                                                 size_t count, void* stream, size_t* bytes) {
  return guarded([&] {
    *required(bytes, "the place for the size") =
        prepared(operation, values, count).workspace_bytes(static_cast<CUstream_st*>(stream));
  });
}

tilejit_status tilejit_operation_launch_with_workspace(const tilejit_operation* operation,
                                                       const tilejit_named_value* values, size_t count, void* stream,
                                                       void* workspace, size_t bytes) {
  return guarded([&] {
    tilejit::detail::launch_in(prepared(operation, values, count), static_cast<CUstream_st*>(stream), workspace, bytes);
  });
}

tilejit_status tilejit_operation_output_shape(const tilejit_operation* operation, const tilejit_named_value* values,
                                              size_t count, int64_t* shape, int* rank) {
  return guarded([&] {
    const std::vector<tilejit::NamedValue> named = values_for(operation, values, count);
    const tilejit::Dims extents = operation->operation.output_shape(named);
    std::ranges::copy(extents, required(shape, "the place for the shape"));
    *required(rank, "the place for the rank") = extents.size();
  });
}

tilejit_status tilejit_operation_tune(const tilejit_operation* operation, const tilejit_named_value* values,
                                      size_t count, void* stream) {
  return guarded([&] {
    const std::vector<tilejit::NamedValue> named = values_for(operation, values, count);
    operation->operation.tune(named, {.stream = static_cast<CUstream_st*>(stream)});
  });
}
