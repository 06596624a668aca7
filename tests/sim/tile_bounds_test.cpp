// A loaded index outside a tile: the CPU devices report it, and a GPU reads 0 or drops the write.
#include <tilejit/tilejit.hpp>

#include "compiler/ir/signature.hpp"
#include "compiler/lang/trace.hpp"
#include "compiler/lower/lower.hpp"
#include "inspect/sim/simulator.hpp"
#include "runtime/artifact/binding.hpp"
#include "sim/rig.hpp"

namespace tilejit::test {
namespace {

namespace T = lang;

constexpr int edge = 64;

/// Two slots of ones, between tiles of twos that a stray access would reach.
struct Neighbours {
  T::Tile before = T::alloc_shared({edge, edge}, T::f16), slots = T::alloc_shared({2, edge, edge}, T::f16);
  T::Tile after = T::alloc_shared({edge, edge}, T::f16);
  T::Tile sums = T::alloc_fragment({edge, edge}, T::f32);

  T::Region slot(const T::Expr& id) const { return slots(id, T::all, T::all); }
};

struct StrayAccess {
  std::string name;
  std::function<void(const Neighbours&, const T::Expr& id, const T::Tensor& threes, const T::Tensor& spare)> body;
  double inside, outside;  ///< What every sum ends as.
};

const std::vector<StrayAccess> stray_accesses{
    {"a read of elements",
     [](auto& t, auto& id, auto&, auto&) {
       for (auto [i, j] : T::Parallel(edge, edge)) t.sums(i, j) = t.slots(id, j, i);
     },
     1, 0},
    {"a read of runs", [](auto& t, auto& id, auto&, auto&) { T::copy(t.slot(id), t.sums); }, 1, 0},
    {"a read of a fragment",
     [](auto& t, auto& id, auto&, auto&) {
       const auto table = T::alloc_fragment({2}, T::f32);
       T::fill(table, 5);
       T::fill(t.sums, table(id));
     },
     5, 0},
    {"a write of runs", [](auto& t, auto& id, auto&, auto&) { T::fill(t.slot(id), 7); }, 0, 0},
    {"an atomic", [](auto& t, auto& id, auto&, auto&) { T::fill(t.sums, T::atomic_add(t.slots(id, 0, 0), 7)); }, 1, 0},
    {"an asynchronous copy", [](auto& t, auto& id, auto& threes, auto&) { T::copy(threes, t.slot(id)); }, 0, 0},
    {"a gemm", [](auto& t, auto& id, auto&, auto&) { T::gemm(t.before, t.slot(id), t.sums); }, 2 * edge, 0},
    {"a store of an accumulator",
     [](auto& t, auto& id, auto&, auto&) {
       T::gemm(t.before, t.after, t.sums);
       T::copy(t.sums, t.slot(id));
     },
     4 * edge, 4 * edge},
    {"a store to a tensor", [](auto& t, auto& id, auto&, auto& spare) { T::copy(t.slot(id), spare); }, 0, 0}};

void trace_stray(const StrayAccess& access) {
  const T::Tensor ids("ids", {1}, T::i32), threes("threes", {edge, edge}, T::f16), spare("spare", {edge, edge}, T::f16);
  const T::Tensor sums("sums", {edge, edge}, T::f32);
  for ([[maybe_unused]] auto block : T::Kernel(1)) {
    const Neighbours tiles;
    T::fill(tiles.before, 2);
    T::fill(tiles.slots, 1);
    T::fill(tiles.after, 2);
    T::clear(tiles.sums);
    access.body(tiles, ids(0), threes, spare);
    for (auto [i, j] : T::Parallel(edge, edge)) {
      sums(i, j) = tiles.sums(i, j) + tiles.before(i, j) * tiles.after(i, j) * tiles.slots(0, i, j) - 4;
    }
  }
}

void drop_checks(thread::Block& block) {
  std::erase_if(block, [](const thread::Stmt& stmt) { return std::holds_alternative<thread::Check>(stmt.node); });
  for (thread::Stmt& stmt : block) {
    if (auto* loop = std::get_if<thread::For>(&stmt.node)) drop_checks(loop->body);
    if (auto* branch = std::get_if<thread::If>(&stmt.node))
      drop_checks(branch->then_body), drop_checks(branch->else_body);
  }
}

/// Runs the code as a GPU gets it.
void simulate_unchecked(const StrayAccess& access, const std::vector<Argument>& arguments, std::string_view target) {
  const ir::Program program = T::trace("stray", [&] { trace_stray(access); });
  const Signature signature = ir::signature_of(program);
  Binding binding(signature, arguments, 1);
  thread::Module module =
      lower::lower_program(program, {binding.variant().begin(), binding.variant().end()}, parse_target(target));
  drop_checks(module.kernels.front().body);
  sim::simulate(module, signature, binding.call());
}

}  // namespace

TEST_CASE("a loaded index outside a tile reaches no other tile") {
  const std::string name = GENERATE(from_range(devices()));
  const StrayAccess access = GENERATE(from_range(stray_accesses));
  const Device device = Device::open(name);
  const Function function = Jit("stray", [&] { trace_stray(access); })();
  const std::vector<double> threes(std::size_t{edge} * edge, 3);
  for (const int id : {1, 2, -1}) {
    CAPTURE(name, access.name, id);
    const Array ids = device.upload(std::vector{id}, {1}, T::i32), source = device.upload(threes, {edge, edge}, T::f16);
    const Array spare = device.upload(threes, {edge, edge}, T::f16), sums = device.empty({edge, edge}, T::f32);
    const std::vector<Argument> arguments{ids, source, spare, sums};
    if (id == 1 || device.is_gpu()) {
      function.launch(arguments);
    } else {
      CHECK_THROWS_WITH(function.launch(arguments), contains("outside"));
      if (name == "interpreter") continue;
      simulate_unchecked(access, arguments, name.substr(name.find(':') + 1));
    }
    CHECK(sums.download<double>() == std::vector(threes.size(), id == 1 ? access.inside : access.outside));
    if (access.name == "a store to a tensor")
      CHECK(spare.download<double>() == std::vector(threes.size(), id == 1 ? 1.0 : 0));
  }
}

}  // namespace tilejit::test
