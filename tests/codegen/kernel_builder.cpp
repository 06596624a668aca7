#include "codegen/kernel_builder.hpp"

#include "base/math.hpp"
#include "compiler/codegen/cuda_printer.hpp"
#include "compiler/nvrtc/nvrtc.hpp"
#include "compiler/thread/expose_constants.hpp"

namespace tilejit::test {
namespace {

constexpr int vector_bytes = 16;

/// Calls `visit` with each 16-byte run of the array.
template <class Visit>
void for_each_vector(const ir::Buffer& array, Visit visit) {
  for (int first = 0; first < ir::tile_shape(array)[0]; first += vector_bytes / size_of(array->dtype)) {
    visit(thread::Registers{array, ir::integer(first)});
  }
}

}  // namespace

KernelBuilder::KernelBuilder(std::string_view target, int threads)
    : module_{.name = "test", .target = parse_target(target), .kernels = {{}}} {
  kernel().plan = {.symbol = "test_kernel", .threads = threads};
  kernel().thread_index = ir::make_index("thread", threads);
  kernel().block_index = ir::make_var("block");
  kernel().block_count = ir::make_var("blocks");
  kernel().shared_base = ir::make_var("shared");
}

ir::Buffer KernelBuilder::pointer(std::string name, DType dtype, bool read_only) {
  ir::Buffer buffer = ir::make_buffer(std::move(name), dtype, ir::Space::global, {1});
  kernel().plan.parameters.push_back({KernelParameter::Kind::pointer, count_of(kernel().parameters)});
  kernel().parameters.push_back({.buffer = buffer, .read_only = read_only});
  return buffer;
}

ir::Expr KernelBuilder::scalar(const ir::Var& var) {
  kernel().plan.parameters.push_back({KernelParameter::Kind::scalar, count_of(kernel().parameters)});
  kernel().parameters.push_back({.var = var});
  return ir::ref(var);
}

int KernelBuilder::tensor_map(int rank) {
  const int map = count_of(kernel().plan.tensor_maps);
  kernel().plan.tensor_maps.push_back({.element_bytes = 2, .box = std::vector<int>(rank, 8)});
  kernel().plan.parameters.push_back({KernelParameter::Kind::tensor_map, map});
  kernel().parameters.emplace_back();
  return map;
}

thread::Registers KernelBuilder::declare(std::string name, DType dtype, int count) {
  const ir::Buffer array = ir::make_buffer(std::move(name), dtype, ir::Space::local, {count});
  add(thread::Declare{array});
  return {array, ir::integer(0)};
}

thread::Address KernelBuilder::address(ir::Space space, DType dtype) {
  const ir::Expr offset = thread_index() * vector_bytes + vector_bytes * ++addresses_;
  if (space == ir::Space::shared) return {ir::make_buffer("tile", dtype, space, {1}), offset};
  if (!globals_.contains(dtype)) globals_[dtype] = pointer("data", dtype);
  return {globals_[dtype], offset};
}

ir::Expr KernelBuilder::unknown(DType dtype) {
  const ir::Var value = ir::make_var("x", dtype);
  add(thread::Read{value, address(ir::Space::global, dtype), ir::boolean(true)});
  return ir::ref(value);
}

thread::Registers KernelBuilder::unknown(DType dtype, int count) {
  thread::Registers registers = declare("values", dtype, count);
  for_each_vector(registers.array, [&](const thread::Registers& run) {
    add(thread::ReadVector{run, address(ir::Space::global, dtype), vector_bytes, ir::boolean(true)});
  });
  return registers;
}

void KernelBuilder::keep(const ir::Expr& value) {
  add(thread::Write{address(ir::Space::global, value->dtype), value, ir::boolean(true)});
}

void KernelBuilder::keep(const thread::Registers& registers) {
  for_each_vector(registers.array, [&](const thread::Registers& run) {
    add(thread::WriteVector{address(ir::Space::global, run.array->dtype), run, vector_bytes, ir::boolean(true)});
  });
}

std::string KernelBuilder::source() const {
  thread::Module module = module_;
  module.kernels[0] = thread::expose_constants(module.kernels[0]);
  return codegen::print_cuda(module);
}

std::string KernelBuilder::compile() const { return cuda::compile_cubin(source(), module_.name, module_.target).log; }

std::vector<DType> all_dtypes() {
  std::vector<DType> dtypes;
  for (int i = 0; i < dtype_count; ++i) dtypes.push_back(static_cast<DType>(i));
  std::erase_if(dtypes, is_packed);  // they never reach memory or registers
  return dtypes;
}

}  // namespace tilejit::test
