// The pictures of the MMA atoms against what real threads hold, and what tensor cores take from them.
#include <algorithm>
#include <tilejit/tilejit.hpp>

#include "atoms.hpp"
#include "base/environment.hpp"
#include "compiler/codegen/cuda_printer.hpp"
#include "compiler/ir/arithmetic.hpp"
#include "compiler/ir/signature.hpp"
#include "compiler/lang/trace.hpp"
#include "compiler/layout/api/access.hpp"
#include "compiler/lower/lower.hpp"
#include "compiler/nvrtc/nvrtc.hpp"
#include "inspect/picture/panel.hpp"
#include "inspect/sim/simulator.hpp"
#include "runtime/artifact/binding.hpp"
#include "runtime/driver/executable.hpp"
#include "runtime/launch/backend.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

namespace T = lang;
using Table = std::vector<int>;

picture::Panel picture_of(const ThreadLayout& layout) {
  return picture::thread_panel(detail::LayoutAccess::of(layout));
}

/// The language has no threads, so these tests reach them by editing the thread IR of a kernel before it runs.
class Bench {
 public:
  using Edit = std::function<void(thread::Block& block, const thread::Kernel& kernel)>;

  explicit Bench(const std::string& name) : device(Device::open(name)), backend_(detail::Backend::of(device)) {}

  bool has_threads() const { return backend_.gpu || backend_.simulated; }
  bool is_simulated() const { return backend_.simulated.has_value(); }

  Target target() const {
    if (backend_.simulated) return *backend_.simulated;
    const std::string chosen(environment("TILEJIT_ARCH"));
    return chosen.empty() ? best_target(backend_.gpu->capability()) : parse_target(chosen);
  }

  /// `edit` gets every block of statements.
  void run(const std::function<void()>& function, const std::vector<Argument>& arguments, const Edit& edit) const {
    const ir::Program program = T::trace("owners", function);
    const Signature signature = ir::signature_of(program);
    const Binding binding(signature, arguments, backend_.traits.sm_count);
    thread::Module module =
        lower::lower_program(program, {binding.variant().begin(), binding.variant().end()}, target());
    thread::Kernel& kernel = module.kernels.front();
    apply(edit, kernel.body, kernel);
    if (is_simulated()) return sim::simulate(module, signature, binding.call());

    const cuda::Cubin cubin = cuda::compile_cubin(codegen::print_cuda(module), "owners", target());
    const cuda::Executable code(*backend_.gpu,
                                {signature, target().name, cubin.image, {kernel.plan}, cubin.nvrtc_version});
    const cuda::ContextScope context(*backend_.gpu);
    code.launch(binding.call(), context.check_stream(nullptr));
    device.synchronize();
  }

  Device device;

 private:
  static void apply(const Edit& edit, thread::Block& block, const thread::Kernel& kernel) {
    for (thread::Stmt& stmt : block) {
      if (auto* loop = std::get_if<thread::For>(&stmt.node)) apply(edit, loop->body, kernel);
      if (auto* branch = std::get_if<thread::If>(&stmt.node)) apply(edit, branch->then_body, kernel);
    }
    edit(block, kernel);
  }

  const detail::Backend& backend_;
};

/// A GPU reads threadIdx.x itself. The simulator can't run CUDA, and gets its own thread's number in its place.
Table ids_written_through(const ThreadLayout& layout, const Bench& bench) {
  const int rows = layout.shape()[0], columns = layout.shape()[1];
  const Array ids = bench.device.empty({rows, columns}, T::i32);
  const auto function = [&] {
    const T::DeviceFunction own_id("own_id", "__device__ int own_id() { return threadIdx.x; }", T::i32, {});
    const T::Tensor out("out", {rows, columns}, T::i32);
    for ([[maybe_unused]] auto block : T::Kernel(1, {.threads = layout.threads()})) {
      auto fragment = T::alloc_fragment({rows, columns}, T::i32);
      T::annotate_layout(fragment, layout);
      for (auto [i, j] : T::Parallel(rows, columns)) fragment(i, j) = own_id();
      T::copy(fragment, out);
    }
  };
  bench.run(function, {ids}, [&](thread::Block& block, const thread::Kernel& kernel) {
    for (thread::Stmt& stmt : block) {
      auto* assign = std::get_if<thread::Assign>(&stmt.node);
      if (assign && assign->value->op == ir::Op::call && bench.is_simulated())
        assign->value = ir::ref(kernel.thread_index);
    }
  });
  return ids.download<int>();
}

TEST_CASE("each thread writes its id through a fragment, and the result is the picture's table") {
  const Bench bench(GENERATE(from_range(devices())));
  if (!bench.has_threads()) return;
  std::vector<ThreadLayout> seen;
  for (const Atom& atom : all_atoms()) {
    std::vector<ThreadLayout> layouts{atom.mma().a(), atom.mma().c()};
    if (!atom.is_wgmma()) {
      const TiledMma tiled = atom.mma().over_warps(2, 2).over_tile(64, 64, 64);
      layouts.insert(layouts.end(), {atom.mma().b(), tiled.c()});
    }
    for (const ThreadLayout& layout : layouts) {
      if (std::ranges::count(seen, layout) > 0) continue;  // A doesn't depend on N, nor C on K
      seen.push_back(layout);
      CAPTURE(bench.device.name(), atom.name(), layout.to_string());
      REQUIRE(ids_written_through(layout, bench) == picture_of(layout).values);
    }
  }
  CHECK(seen.size() == 42);  // 6 of A, 3 of B and 34 of C; wgmma's 16-bit A is also its C for N = 16
}

enum class Operand { a, b, c };
using Stamp = std::function<ir::Expr(const ir::Expr& thread, int register_number)>;
using Entry = std::function<int(int, int)>;

/// Overwrites one operand's registers just before the tensor cores read them.
Bench::Edit stamping(Operand operand, const Stamp& stamp) {
  return [=](thread::Block& block, const thread::Kernel& kernel) {
    ir::Buffer array;
    for (const thread::Stmt& stmt : block) {
      if (const auto* mma = std::get_if<thread::Mma>(&stmt.node))
        array = (operand == Operand::a ? mma->a : operand == Operand::b ? mma->b : mma->c).array;
      if (const auto* wgmma = std::get_if<thread::Wgmma>(&stmt.node))
        array = (operand == Operand::a ? wgmma->a : wgmma->c).array;
    }
    if (!array) return;
    auto place = std::ranges::find_if(block, [](const thread::Stmt& stmt) {
      return std::holds_alternative<thread::Mma>(stmt.node) || std::holds_alternative<thread::Pin>(stmt.node);
    });
    for (int number = 0; number < ir::tile_shape(array)[0]; ++number) {
      const ir::Expr value = ir::cast(array->dtype, stamp(ir::ref(kernel.thread_index), number));
      place = block.insert(place, {thread::Assign{{array, ir::integer(number)}, value}, place->where});
    }
  };
}

/// A @ B over one step of K, with `m` by `n` results.
Table product(const Bench& bench, const Atom& atom, int m, int n, const Entry& a, const Entry& b,
              const Bench::Edit& edit) {
  const int k = atom.k;
  const DType dtype = k == 8 ? T::f32 : k == 16 ? T::f16 : T::i8;
  const DType sum = k == 32 ? T::i32 : T::f32;
  Table left, right;
  for (int at = 0; at < m * k; ++at) left.push_back(a(at / k, at % k));
  for (int at = 0; at < n * k; ++at) right.push_back(b(at % k, at / k));
  const auto function = [&] {
    const T::Tensor A("A", {m, k}, dtype), B("B", {n, k}, dtype), C("C", {m, n}, sum);
    for ([[maybe_unused]] auto block : T::Kernel(1, {.threads = atom.threads()})) {
      auto a_tile = T::alloc_fragment({m, k}, dtype), b_tile = T::alloc_shared({n, k}, dtype);
      auto c_tile = T::alloc_fragment({m, n}, sum);
      T::copy(A, a_tile);
      T::copy(B, b_tile);
      T::copy(C, c_tile);  // a clear would be left to the gemm, which would then ignore c
      T::gemm(a_tile, b_tile, c_tile, {.transpose_b = true, .tf32 = k == 8});
      T::copy(c_tile, C);
    }
  };
  const Device& device = bench.device;
  const Array a_array = device.upload(left, {m, k}, dtype), b_array = device.upload(right, {n, k}, dtype);
  const Array result = device.upload(Table(static_cast<std::size_t>(m) * n), {m, n}, sum);
  bench.run(function, {a_array, b_array, result}, edit);
  return result.download<int>();
}

TEST_CASE("tensor cores take each element of A and B from the thread and register that the picture shows") {
  const Bench bench(GENERATE(from_range(devices())));
  if (!bench.has_threads()) return;
  const Entry identity = [](int row, int column) { return static_cast<int>(row == column); };
  const Stamp by_thread = [](const ir::Expr& thread, int) { return thread; };
  const Stamp by_register = [](const ir::Expr&, int number) { return ir::integer(number); };
  for (const Atom& atom : all_atoms()) {
    if (atom.n != 8 || (atom.is_wgmma() && !bench.target().has(Feature::wgmma))) continue;
    CAPTURE(bench.device.name(), atom.name());
    const auto a_with = [&](const Stamp& stamp) {
      return product(bench, atom, atom.m, atom.k, identity, identity, stamping(Operand::a, stamp));
    };
    CHECK(a_with(by_thread) == picture_of(atom.mma().a()).values);
    CHECK(a_with(by_register) == picture_of(atom.mma().a()).registers);
    if (atom.is_wgmma()) continue;

    const auto b_with = [&](const Stamp& stamp) {
      Table rows = product(bench, atom, std::max(atom.m, atom.k), 8, identity, identity, stamping(Operand::b, stamp));
      rows.resize(static_cast<std::size_t>(atom.k) * 8);
      return rows;
    };
    CHECK(b_with(by_thread) == picture_of(atom.mma().b()).values);
    CHECK(b_with(by_register) == picture_of(atom.mma().b()).registers);
  }
}

TEST_CASE("tensor cores add each element of C to the thread and register that the picture shows") {
  const Bench bench(GENERATE(from_range(devices())));
  if (!bench.has_threads()) return;
  // Their product is 64 * row + column % 64, which 8-bit operands can make too.
  const Entry a = [](int row, int k) { return k == 0 ? row : static_cast<int>(k == 1); };
  const Entry b = [](int k, int column) { return k == 0 ? 64 : k == 1 ? column % 64 : 0; };
  const Stamp stamp = [](const ir::Expr& thread, int number) { return (thread * 128 + number) * 64; };
  for (const Atom& atom : all_atoms()) {
    if (atom.is_wgmma() && (!bench.target().has(Feature::wgmma) || (atom.k != 16 && atom.n != 64))) continue;
    CAPTURE(bench.device.name(), atom.name());
    const picture::Panel table = picture_of(atom.mma().c());
    Table want;
    for (int cell = 0; cell < table.cells(); ++cell)
      want.push_back((table.values[cell] * 128 + table.registers[cell]) * 64 + cell / atom.n * 64 + cell % atom.n % 64);
    REQUIRE(product(bench, atom, atom.m, atom.n, a, b, stamping(Operand::c, stamp)) == want);
  }
}

}  // namespace
}  // namespace tilejit::test
