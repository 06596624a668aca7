#include "lowered.hpp"

#include <regex>

#include "base/overloaded.hpp"
#include "compiler/lang/trace.hpp"
#include "compiler/lower/lower.hpp"

namespace tilejit::test {
namespace {

std::string word_for(const thread::Stmt& stmt) {
  using Kind = thread::WaitGroup::Kind;
  const Overloaded name{
      [](const thread::MbarrierWait&) -> std::string { return "full"; },
      [](const thread::MbarrierArrive&) -> std::string { return "release"; },
      [](const thread::Wgmma&) -> std::string { return "wgmma"; },
      [](const thread::Mma&) -> std::string { return "mma"; },
      [](const thread::AsyncCopy&) -> std::string { return "cp"; },
      [](const thread::TmaStore&) -> std::string { return "store"; },
      [](const thread::Barrier&) -> std::string { return "barrier"; },
      [](const thread::Shuffle&) -> std::string { return "shuffle"; },
      [](const thread::Pace& pace) -> std::string { return pace.waits ? "take" : "pass"; },
      [](const thread::WaitGroup& wait) -> std::string {
        if (wait.kind == Kind::wgmma) return fmt::format("wait{}", wait.pending);
        return wait.kind == Kind::async_copy ? fmt::format("cp_wait{}", wait.pending) : "";
      },
      [](const auto&) -> std::string { return ""; },
  };
  return std::visit(name, stmt.node);
}

void add_words(const thread::Block& block, std::vector<std::string>& words) {
  for (const thread::Stmt& stmt : block) {
    if (const auto* loop = std::get_if<thread::For>(&stmt.node)) {
      const bool is_rolled = loop->unroll == thread::Unroll::never;
      if (is_rolled) words.emplace_back("{");
      add_words(loop->body, words);
      if (is_rolled) words.emplace_back("}");
    } else if (const auto* branch = std::get_if<thread::If>(&stmt.node)) {
      add_words(branch->then_body, words);
      add_words(branch->else_body, words);
    } else if (std::string word = word_for(stmt); !word.empty() && (words.empty() || words.back() != word)) {
      words.push_back(std::move(word));
    }
  }
}

}  // namespace

Lowered::Lowered(const std::function<void()>& function, std::string_view target, int alignment, int kernel)
    : kernel_(kernel) {
  const ir::Program program = lang::trace("test", function);
  const Variant variant(ir::arguments_of(program).size(), {.alignment = static_cast<std::uint8_t>(alignment)});
  const lower::Lowering lowering = lower::lower_with_schedules(program, variant, parse_target(target));
  module_ = lowering.module;
  const std::vector<passes::LoopEstimate>& estimates = lowering.roles.at(kernel).front().loop_estimates;
  if (!estimates.empty()) cycles_ = estimates.front().cycles;
}

std::string Lowered::outline() const {
  const bool has_producer = !all<thread::TmaLoad>().empty();
  std::vector<std::string> words;
  add_words(has_producer ? std::get<thread::If>(kernel().body.back().node).else_body : kernel().body, words);
  std::string text;
  for (const std::string& word : words) text += (text.empty() ? "" : " ") + word;
  return text;
}

std::string Lowered::steady_outline() const {
  const std::string text = outline();
  std::smatch loop;
  return std::regex_search(text, loop, std::regex(R"(\{ ([^{}]*wgmma[^{}]*) \})")) ? loop[1].str() : "";
}

std::string Lowered::remarks() const {
  std::string text;
  for (const thread::Remark& remark : module_.remarks) text += remark.text + "\n";
  return text;
}

void gemm(GemmConfig config) {
  const int size = 1024, depth = 64;
  const T::Tensor A("A", {size, size}, T::f16), B("B", {size, size}, T::f16), C("C", {size, size}, T::f16);
  const T::KernelOptions options{.threads = config.threads, .cluster = config.cluster, .teams = config.teams};
  const int across = size / config.n, down = size / config.m;
  for (auto [x, y] : config.teams > 1 ? T::Persistent(across, down, options) : T::Kernel(across, down, options)) {
    const auto a = T::alloc_shared({config.m, depth}, T::f16), b = T::alloc_shared({depth, config.n}, T::f16);
    const auto c = T::alloc_fragment({config.m, config.n}, T::f32);
    T::clear(c);
    for (auto k : T::Pipelined(size / depth, {.num_stages = config.stages})) {
      T::copy(A(y * config.m, k * depth), a);
      T::copy(B(k * depth, x * config.n), b);
      T::gemm(a, b, c);
    }
    T::copy(c, C(y * config.m, x * config.n));
  }
}

void attention(int copies, int rows, bool skips) {
  const int length = 1024, tile = rows > 128 ? 64 : 128;
  const T::Tensor Q("Q", {length, tile}, T::bf16), K("K", {length, tile}, T::bf16), V("V", {length, tile}, T::bf16);
  const T::Tensor O("O", {copies, length, tile}, T::bf16);
  for (auto block : T::Kernel(length / rows, {.threads = 2 * rows})) {
    for (int copy = 0; copy < copies; ++copy) {
      const auto shared = [&](int height) { return T::alloc_shared({height, tile}, T::bf16); };
      const auto square = [&](DType dtype) { return T::alloc_fragment({rows, tile}, dtype); };
      const auto column = [&] { return T::alloc_fragment({rows}, T::f32); };
      const auto q = shared(rows), k = shared(tile), v = shared(tile);
      const auto scores = square(T::f32), weights = square(T::bf16), out = square(T::f32);
      const auto top = column(), total = column(), factor = column();
      T::copy(Q(block * rows, 0), q);
      for (const auto& sum : {out, total, top}) T::clear(sum);
      const auto step = [&](const T::Expr& n) {
        T::copy(K(n * tile, 0), k);
        T::copy(V(n * tile, 0), v);
        T::gemm(q, k, scores, {.transpose_b = true, .clear_accum = true});
        T::copy(top, factor);
        T::reduce_max(scores, top, {.clear = false});
        for (auto i : T::Parallel(rows)) {
          factor(i) = T::exp2(factor(i) - top(i));
          total(i) *= factor(i);
        }
        for (auto [i, j] : T::Parallel(rows, tile)) scores(i, j) = T::exp2(scores(i, j) - top(i));
        T::reduce_sum(scores, total, {.clear = false});
        T::copy(scores, weights);
        for (auto [i, j] : T::Parallel(rows, tile)) out(i, j) *= factor(i);
        T::gemm(weights, v, out);
      };
      for (auto n : T::Pipelined(length / tile, {.num_stages = 2})) {
        if (skips) {
          T::If(n % 3 != 0, [&] { step(n); });
        } else {
          step(n);
        }
      }
      for (auto [i, j] : T::Parallel(rows, tile)) out(i, j) /= total(i);
      T::copy(out, O(copy, block * rows, 0));
    }
  }
}

}  // namespace tilejit::test
