#include "moe/trace.hpp"

#include "gemm/host/candidates.hpp"
#include "gemm/kernel.hpp"
#include "moe/combine.hpp"
#include "moe/route.hpp"
#include "moe/sort.hpp"
#include "rows/quantized_rows.hpp"

namespace tilejit::kernels {
namespace {

constexpr T::TensorOptions apart{.exclusive = true};

/// Rows of activations, with their block scales if they are fp8.
struct Activations {
  T::Buffer values;
  std::optional<T::Buffer> scales;
};

Activations alloc_activations(std::string_view name, const T::Expr& rows, int length, DType dtype) {
  const T::Buffer values = T::alloc_global({rows, length}, dtype, name);
  if (dtype != T::e4m3) return {values, std::nullopt};
  return {values, T::alloc_global({rows, T::ceildiv(length, scale_block)}, T::f32, std::string(name) + "_scales")};
}

class Layer {
 public:
  Layer(std::string_view name, const MoeParameters& parameters, const GemmGate& gate)
      : name_(name), parameters_(parameters), own_{gate, nullptr} {}

  void trace() const {
    const T::Tensor x("x", {tokens_, parameters_.hidden}, parameters_.dtype);
    const auto routing = parameters_.routes()
                             ? std::optional<Routing>(std::in_place, parameters_.router, top_k_, tokens_)
                             : std::nullopt;
    const Choices choices{per_choice("experts", parameters_.id_dtype, !routing),
                          per_choice("weights", parameters_.weight_dtype, !routing)};
    const T::Scalar first_expert("first_expert", T::i32);
    std::vector<GemmWeight> up_weights{weight(up_, "gate")};
    if (up_.gated) up_weights.push_back(weight(up_, "up"));
    const std::vector<GemmWeight> down_weights{weight(down_, "down")};
    const Combining combining(parameters_.combine(), tokens_);

    const Activations inputs = parameters_.block_fp8 ? quantized(x) : Activations{x, std::nullopt};
    // So long a GEMM is limited by the GPU's power, and one team's wider tile needs less of it.
    const GemmTiling up = tiling_for(up_, {.teams = up_.gathers ? 0 : 1}),
                     down = tiling_for(down_, {.tile_m = up.tile_m});
    const GroupTiles tiles(choices_, parameters_.experts, up.tile_m);
    ExpertSort sort{parameters_.sort(),
                    tokens_,
                    first_expert,
                    choices.experts,
                    T::alloc_global({choices_}, T::i32, "rows"),
                    per_choice("places", T::i32, false),
                    std::nullopt,
                    &tiles};
    // Idle warps would run the same instructions, and take the others' turns.
    if (parameters_.tokens <= 4 && sort.parameters.in_one_block) sort.threads = 128;
    const bool routes_first = routing && !(sort.parameters.in_one_block && parameters_.tokens <= few_tokens);
    if (routes_first) routing->trace(choices);
    sort.trace([&] {
      if (routing && !routes_first) routing->route_all(choices, sort.threads);
    });

    const Activations hidden = alloc_activations("hidden", choices_, parameters_.width, up_.out_dtype);
    const Activations results = alloc_activations("results", choices_, parameters_.hidden, parameters_.dtype);
    trace_gemm(up,
               up_.gathers ? operands(up_, inputs, sort.rows, up_weights, hidden)
                           : operands(up_, gathered(inputs, sort.rows), std::nullopt, up_weights, hidden),
               own_, &tiles);
    trace_gemm(down, operands(down_, hidden, std::nullopt, down_weights, results), {}, &tiles);
    combining.trace(results.values, choices_, sort.places, choices.weights);
  }

 private:
  static constexpr int few_tokens = 16;  ///< One block routes these faster than a kernel of their own would.

  GemmProblem up_gemm() const {
    GemmProblem problem = parameters_.up_gemm();
    if (!own_.gate) return problem;
    if (!problem.gated) throw Error(std::string(name_) + " has its own gate, so it needs up.");
    problem.activation = GemmActivation::none;
    problem.own_gate = true;
    return problem;
  }

  T::Buffer per_choice(std::string_view name, DType dtype, bool is_argument) const {
    return is_argument ? T::Tensor(name, {tokens_, top_k_}, dtype, apart)
                       : T::alloc_global({tokens_, top_k_}, dtype, name);
  }

  GemmWeight weight(const GemmProblem& problem, const std::string& name) const {
    return {problem, {name, name + "_scale", name + "_bias"}, problem.batch, problem.n, problem.k};
  }

  Activations quantized(const T::Tensor& x) const {
    const Activations result = alloc_activations("inputs", tokens_, parameters_.hidden, T::e4m3);
    const RowPlan plan = plan_forward(
        {name_, parameters_.dtype, parameters_.hidden, parameters_.gpu, OutScaling::block}, {.cluster = 1});
    quantize_rows(plan, {OutScaling::block, T::e4m3, parameters_.power_of_two_scales}, tokens_, x, result.values,
                  *result.scales);
    return result;
  }

  Activations gathered(const Activations& from, const T::Buffer& rows) const {
    constexpr int tile_rows = 8, tile_columns = 1024;
    const Activations result = alloc_activations("gathered", choices_, parameters_.hidden, parameters_.dtype);
    for (auto [chunk, band] : T::Kernel(T::ceildiv(parameters_.hidden, tile_columns), T::ceildiv(choices_, tile_rows),
                                        {.threads = 256, .order = T::BlockOrder::linear, .early_start = true})) {
      for (auto [i, j] : T::Parallel(tile_rows, tile_columns)) {
        const auto row = band * tile_rows + i, column = chunk * tile_columns + j;
        result.values(row, column) = from.values(rows(row), column);
      }
    }
    return result;
  }

  /// The layer has no parameter through which a green context could turn clusters off.
  GemmTiling tiling_for(const GemmProblem& problem, GemmTuning fixed) const {
    fixed.cluster_n = 1;
    return {ranked_tunings(name_, problem, parameters_.gpu, fixed).front(), problem, parameters_.gpu};
  }

  GemmOperands operands(const GemmProblem& problem, const Activations& in, const std::optional<T::Buffer>& rows,
                        const std::vector<GemmWeight>& weights, const Activations& out) const {
    return {.m = choices_,
            .n = problem.n,
            .k = problem.k,
            .batch = problem.batch,
            .out_height = choices_,
            .a = in.values,
            .a_scale = in.scales,
            .weights = weights,
            .a_rows = rows,
            .out = out.values,
            .out_scale = out.scales};
  }

  const std::string_view name_;
  const MoeParameters& parameters_;
  const OwnSteps own_;
  const int top_k_ = parameters_.top_k;
  const GemmProblem up_ = up_gemm(), down_ = parameters_.down_gemm();
  const T::Expr tokens_ = parameters_.dynamic_tokens ? T::dynamic("tokens") : T::Expr(parameters_.tokens);
  const T::Expr choices_ = tokens_ * top_k_;
};

Jit register_with_gate(const std::string& name, GemmGate gate) {
  if (!gate) throw Error(name + ": the gate is empty; pass a function of the two products.");
  Jit jit = make_jit<MoeParameters>(
      name, [name, own = std::move(gate)](const MoeParameters& given) { Layer(name, given, own).trace(); });
  register_kernel(jit);
  return jit;
}

}  // namespace

void trace(const RouteParameters& parameters) {
  const auto tokens = T::dynamic("tokens");
  const Routing routing(parameters.router, parameters.top_k, tokens);
  const T::Tensor experts("experts", {tokens, parameters.top_k}, T::i32, apart),
      weights("weights", {tokens, parameters.top_k}, T::f32, apart);
  routing.trace({experts, weights});
}

void trace(const SortByExpertParameters& parameters) {
  const auto tokens = T::dynamic("tokens");
  const T::Tensor experts("experts", {tokens, parameters.top_k}, parameters.id_dtype, apart);
  const T::Scalar first_expert("first_expert", T::i32);
  const T::Tensor group_sizes("group_sizes", {parameters.experts}, T::i32, apart);
  const T::Tensor rows("rows", {tokens * parameters.top_k}, T::i32, apart),
      places("places", {tokens, parameters.top_k}, T::i32, apart);
  ExpertSort{parameters, tokens, first_expert, experts, rows, places, group_sizes}.trace();
}

void trace(const CombineParameters& parameters) {
  const auto height = T::dynamic("rows"), tokens = T::dynamic("tokens");
  const T::Tensor x("x", {height, parameters.length}, parameters.dtype, apart),
      places("places", {tokens, parameters.top_k}, T::i32);
  const T::Tensor weights("weights", {tokens, parameters.top_k}, parameters.weight_dtype, apart);
  Combining(parameters, tokens).trace(x, height, places, weights);
}

void trace(const MoeParameters& parameters) { Layer(Moe::name, parameters, nullptr).trace(); }

Moe::Moe(const std::string& name, GemmGate gate) : ReadyOperation(register_with_gate(name, std::move(gate))) {}

}  // namespace tilejit::kernels
