// Proof that the simulator can fail: compiled kernels are damaged, one statement at a time, and it must notice.
#include <fmt/core.h>

#include <optional>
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

constexpr int rows = 128, columns = 128, depth = 320;

struct Tensors {
  T::Tensor a{"A", {rows, depth}, T::f16};
  T::Tensor b{"B", {columns, depth}, T::f16};
  T::Tensor c{"C", {rows, columns}, T::f16};

  /// `height` rows of A @ B^T, with more iterations than stages. A tile that is doubled passes through ordinary code.
  T::Tile product(const T::Expr& first_row, int height, const T::Expr& first_column, int width,
                  bool doubles_a = false) const {
    const auto left = T::alloc_shared({height, 64}, T::f16, "a"), right = T::alloc_shared({width, 64}, T::f16, "b");
    auto sums = T::alloc_fragment({height, width}, T::f32, "c");
    T::clear(sums);
    for (auto k : T::Pipelined(depth / 64, {.num_stages = 3})) {
      if (doubles_a) {
        for (auto [i, j] : T::Parallel(height, 64)) left(i, j) = a(first_row + i, k * 64 + j) * 2;
      } else {
        T::copy(a(first_row, k * 64), left);
      }
      T::copy(b(first_column, k * 64), right);
      T::gemm(left, right, sums, {.transpose_b = true});
    }
    return sums;
  }
};

// Ways to compute C = A @ B^T.

void in_one_block(bool doubles_a) {
  const Tensors tensors;
  for ([[maybe_unused]] auto block : T::Kernel(1, {.threads = 256}))
    T::copy(tensors.product(0, rows, 0, columns, doubles_a), tensors.c);
}

void in_tiles(T::KernelOptions options) {
  const Tensors tensors;
  for (auto [bx, by] : T::Persistent(2, 4, options))
    T::copy(tensors.product(64 * bx, 64, 32 * by, 32), tensors.c(64 * bx, 32 * by));
}

/// Both blocks compute all of it, and they agree on it 32 rows at a time.
void by_cluster_reductions() {
  const Tensors tensors;
  for (auto block : T::Kernel(2, {.cluster = 2})) {
    const auto all = T::alloc_shared({1, rows, columns}, T::f32);
    const auto agreed = T::alloc_fragment({32, columns}, T::f32);
    T::copy(tensors.product(0, rows, 0, columns), all);
    for (auto part : T::Serial(rows / 32)) {
      T::reduce_max(all(T::all, T::slice(32 * part, 32), T::all), agreed, {.dim = 0, .cluster = true});
      T::If(part % 2 == block, [&] { T::copy(agreed, tensors.c(32 * part, 0)); });
    }
  }
}

/// The first block stores something else, which the second one replaces.
void by_hand_over() {
  const Tensors tensors;
  const auto flag = T::alloc_global({1}, T::i32);
  for (auto block : T::Kernel(1)) flag(block) = 0;
  for (auto block : T::Kernel(2)) {
    const T::Tile sums = tensors.product(64 - 64 * block, rows, 0, columns);
    T::wait_at_least(flag(0), block);
    T::copy(sums, tensors.c);
    T::atomic_add(flag(0), 1, {T::MemoryOrder::release});
  }
}

/// Changes a statement and returns true, or leaves one that it doesn't apply to.
using Mutation = std::function<bool(thread::StmtNode&)>;

template <class Node>
Mutation change(std::function<bool(Node&)> edit) {
  return [edit](thread::StmtNode& node) { return std::holds_alternative<Node>(node) && edit(std::get<Node>(node)); };
}

template <class Node>
Mutation drop(std::function<bool(Node&)> applies = [](Node& /*node*/) { return true; }) {
  return [matches = change<Node>(applies)](thread::StmtNode& node) {
    if (!matches(node)) return false;
    node = thread::Comment{"dropped"};
    return true;
  };
}

Mutation drop(thread::Signal signal) {
  return drop<thread::Signal>([signal](thread::Signal other) { return other == signal; });
}

Mutation loosen(thread::WaitGroup::Kind kind) {
  return change<thread::WaitGroup>([kind](thread::WaitGroup& wait) { return wait.kind == kind && ++wait.pending > 0; });
}

void collect(thread::Block& block, std::vector<thread::Stmt*>& statements) {
  for (thread::Stmt& stmt : block) {
    statements.push_back(&stmt);
    if (auto* const loop = std::get_if<thread::For>(&stmt.node)) collect(loop->body, statements);
    if (auto* const branch = std::get_if<thread::If>(&stmt.node)) {
      collect(branch->then_body, statements);
      collect(branch->else_body, statements);
    }
  }
}

class Subject {
 public:
  explicit Subject(std::string_view target, bool doubles_a = false)
      : Subject(
            target, [=] { in_one_block(doubles_a); }, doubles_a ? 2 : 1) {}

  explicit Subject(const std::function<void()>& function) : Subject("sm_90a", function, 1) {}

  Subject(std::string_view target, const std::function<void()>& function, int factor)
      : program_(T::trace("gemm", function)), signature_(ir::signature_of(program_)) {
    const Device device = Device::open("interpreter");
    const auto a = small_integers(rows * depth, 1), b = small_integers(columns * depth, 2);
    arrays_ = {device.upload(a, {rows, depth}, T::f16), device.upload(b, {columns, depth}, T::f16),
               device.empty({rows, columns}, T::f16)};
    binding_.emplace(signature_, std::vector<Argument>(arrays_.begin(), arrays_.end()), 1);
    binding_->place_workspaces(&workspace_);
    module_ =
        lower::lower_program(program_, {binding_->variant().begin(), binding_->variant().end()}, parse_target(target));
    want_ = product_of(a, b, depth);
    for (double& value : want_) value *= factor;
    REQUIRE(outcome() == "right");
  }

  KernelPlan& plan() { return module_.kernels.back().plan; }

  /// "right", "wrong", or the simulator's report.
  std::string outcome() {
    arrays_[2].assign(std::vector<double>(want_.size()));
    try {
      sim::simulate(module_, signature_, binding_->call(), runs_);
    } catch (const Error& error) {
      return error.what();
    }
    return arrays_[2].download<double>() == want_ ? "right" : "wrong";
  }

  /// Checks the outcome of the mutation at each statement that it applies to.
  template <class Matcher>
  void expect_each(const Mutation& mutation, const Matcher& matcher) {
    std::vector<thread::Stmt*> statements;
    collect(module_.kernels.back().body, statements);
    int mutants = 0;
    for (thread::Stmt* const stmt : statements) {
      thread::Stmt mutant = *stmt;
      if (!mutation(mutant.node)) continue;
      INFO(fmt::format("mutant {}, from {}", ++mutants, to_string(stmt->where)));
      runs_ += 3;  // another schedule, with as many persistent blocks
      const thread::Stmt original = std::exchange(*stmt, mutant);
      CHECK_THAT(outcome(), matcher);
      *stmt = original;
    }
    CHECK(mutants > 0);
  }

 private:
  ir::Program program_;
  Signature signature_;
  std::vector<Array> arrays_;
  std::optional<Binding> binding_;
  alignas(256) int workspace_ = 0;
  thread::Module module_;
  std::vector<double> want_;
  std::uint64_t runs_ = 2;
};

auto any_report() { return contains("mutation_test.cpp:"); }

TEST_CASE("a dropped barrier is caught") {
  const auto target = GENERATE("sm_90a", "sm_80");
  const bool doubles_a = GENERATE(false, true);
  CAPTURE(target, doubles_a);
  Subject(target, doubles_a).expect_each(drop<thread::Barrier>(), any_report());
}

TEST_CASE("a flipped parity is caught") {
  const auto flip = [](thread::MbarrierWait& wait) {
    wait.parity = wait.parity ^ integer(1);
    return true;
  };
  Subject("sm_90a").expect_each(change<thread::MbarrierWait>(flip), any_report());
}

TEST_CASE("a loosened wait is caught") {
  using Kind = thread::WaitGroup::Kind;
  Subject("sm_80").expect_each(loosen(Kind::async_copy), contains("in flight"));
  Subject hopper("sm_90a");
  hopper.expect_each(loosen(Kind::wgmma), contains("in flight"));
  hopper.expect_each(loosen(Kind::bulk_read), contains("in flight"));
}

TEST_CASE("a dropped fence is caught") {
  Subject subject("sm_90a", true);
  subject.expect_each(drop(thread::Signal::proxy_fence), contains("missing proxy fence"));
  subject.expect_each(drop(thread::Signal::wgmma_fence), contains("missing wgmma.fence"));
}

TEST_CASE("a changed byte count is caught") {
  const int error = GENERATE(-16, 16);
  const auto miscount = [&](thread::MbarrierArrive& arrive) {
    return arrive.expect_bytes > 0 && (arrive.expect_bytes += error) > 0;
  };
  Subject("sm_90a").expect_each(change<thread::MbarrierArrive>(miscount), contains("wrong byte count"));
}

TEST_CASE("a changed swizzle is caught") {
  Subject subject("sm_90a");
  const auto halve = [](thread::Wgmma& wgmma) {
    wgmma.b_descriptor = wgmma.b_descriptor ^ ir::constant(DType::u64, Bits{3} << 62);
    return true;
  };
  subject.expect_each(change<thread::Wgmma>(halve), any_report() || contains("wrong"));
  REQUIRE(subject.plan().tensor_maps.size() == 3);
  for (TensorMapRecipe& recipe : subject.plan().tensor_maps) {
    const int width = std::exchange(recipe.swizzle_bytes, 0);
    CHECK(subject.outcome() == "wrong");
    recipe.swizzle_bytes = width;
  }
}

TEST_CASE("damage to a multicast ring is caught") {
  Subject subject([] { in_tiles({.cluster = 2}); });
  subject.expect_each(drop(thread::Signal::cluster_wait), any_report());
  subject.expect_each(drop(thread::Signal::mbarrier_fence), contains("may not have started") || contains("race"));
  subject.expect_each(drop<thread::MbarrierWait>(), any_report());  // the producer's last ones too
  subject.expect_each(
      change<thread::TmaLoad>([](thread::TmaLoad& load) { return std::exchange(load.multicast, false); }),
      contains("wrong byte count"));
  const auto keep_at_home = [](thread::MbarrierArrive& arrive) {
    return std::exchange(arrive.block, nullptr) != nullptr;
  };
  subject.expect_each(change<thread::MbarrierArrive>(keep_at_home), any_report());
}

TEST_CASE("damage to a cluster reduction is caught") {
  Subject subject(by_cluster_reductions);
  subject.expect_each(drop(thread::Signal::cluster_wait), any_report());
  subject.expect_each(drop<thread::MbarrierWait>(), any_report());
  subject.expect_each(drop<thread::RemoteWrite>(), contains("wrong byte count"));
}

TEST_CASE("teams that don't take turns are caught, and so is a start that is too early") {
  Subject subject([] { in_tiles({.teams = 2, .early_start = true}); });
  subject.expect_each(drop<thread::Pace>(), any_report());
  subject.expect_each(drop(thread::Signal::await_last_grid), contains("starts early"));
}

TEST_CASE("damage to a hand-over is caught") {
  Subject subject(by_hand_over);
  const auto between_blocks = contains("race between blocks");
  const auto relax = [](thread::Atomic& atomic) { return std::exchange(atomic.order.releases, false); };
  subject.expect_each(change<thread::Atomic>(relax), between_blocks);
  subject.expect_each(drop<thread::AwaitFlag>(), between_blocks);
  subject.expect_each(drop<thread::Barrier>(), any_report());
  subject.expect_each(loosen(thread::WaitGroup::Kind::bulk), between_blocks);
  subject.expect_each(drop(thread::Signal::global_proxy_fence), between_blocks);
}

}  // namespace
}  // namespace tilejit::test
