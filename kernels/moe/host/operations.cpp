// The host side of the mixture of experts and its steps.
#include <cmath>

#include "moe/host/parameters.hpp"

namespace tilejit::kernels {
namespace {

Router router_of(std::string_view operation, const TensorView& logits, bool has_bias, const RouteOptions& options) {
  require(std::isfinite(options.scale), operation, "scale", options.scale, "finite");
  const int experts = extent_of(operation, "logits", logits, 2, 1);
  require(experts > 0, operation, "the number of experts in logits", experts, "positive");
  return {experts,        logits.dtype(),     has_bias,         options.scoring, options.renormalize,
          options.groups, options.top_groups, options.group_top};
}

int checked_first_expert(std::string_view operation, int first_expert) {
  require(first_expert >= 0, operation, "first_expert", first_expert, "0 or more");
  return first_expert;
}

void check_presence(std::string_view operation, const MoeArguments& given, bool block_fp8) {
  const bool routes = given.logits.has_value();
  require_exactly_if(!routes, operation, "experts", given.experts, "no logits");
  require_exactly_if(!routes, operation, "weights", given.weights, "no logits");
  require_exactly_if(routes && given.router_bias, operation, "router_bias", given.router_bias, "logits");
  require_exactly_if(given.gate_bias && given.up, operation, "up_bias", given.up_bias, "both up and gate_bias");
  require_exactly_if(given.gate_bias.has_value(), operation, "down_bias", given.down_bias, "gate_bias");
  require_exactly_if(block_fp8, operation, "gate_scale", given.gate_scale, "e4m3 weights");
  require_exactly_if(block_fp8 && given.up, operation, "up_scale", given.up_scale, "an e4m3 up");
  require_exactly_if(block_fp8, operation, "down_scale", given.down_scale, "e4m3 weights");
}

}  // namespace

PreparedLaunch Route::prepare(const RouteArguments& arguments, const RouteOptions& options) const {
  const auto& [logits, experts, weights, router_bias] = arguments;
  const RouteParameters parameters{router_of(name, logits, router_bias.has_value(), options),
                                   extent_of(name, "experts", experts, 2, 1)};
  return {specialize(jit(), parameters), present(logits, router_bias, options.scale, experts, weights)};
}

PreparedLaunch SortByExpert::prepare(const SortByExpertArguments& arguments, const SortByExpertOptions& options) const {
  const auto& [experts, group_sizes, rows, places] = arguments;
  const SortByExpertParameters parameters{extent_of(name, "group_sizes", group_sizes, 1, 0),
                                          extent_of(name, "experts", experts, 2, 1), experts.dtype(),
                                          are_few_choices(experts.size())};
  require(experts.size() <= 1 << 30, name, "the number of choices", experts.size(), "at most 2^30");
  return {specialize(jit(), parameters),
          present(experts, checked_first_expert(name, options.first_expert), group_sizes, rows, places)};
}

PreparedLaunch Combine::prepare(const CombineArguments& arguments, const NoOptions& /*options*/) const {
  const auto& [x, places, weights, out, residual] = arguments;
  const CombineParameters parameters{x.dtype(), extent_of(name, "x", x, 2, 1), extent_of(name, "places", places, 2, 1),
                                     weights.dtype(), residual.has_value()};
  return {specialize(jit(), parameters), present(x, places, weights, residual, out)};
}

PreparedLaunch Moe::prepare(const MoeArguments& arguments, const MoeOptions& options) const {
  const std::string& operation = jit().name();
  const bool block_fp8 = arguments.gate.dtype() == DType::e4m3;
  check_presence(operation, arguments, block_fp8);
  const int top_k = arguments.logits ? options.top_k : extent_of(operation, "experts", *arguments.experts, 2, 1);
  require(options.top_k == 0 || options.top_k == top_k, operation, "top_k", options.top_k,
          "0, or the number of columns of experts");
  if (!arguments.logits && options.routing != RouteOptions{})
    throw Error(std::string(operation) +
                ": the routing options need logits; weights that are given are used as they are.");
  MoeParameters parameters{.dtype = arguments.x.dtype(),
                           .tokens = extent_of(operation, "x", arguments.x, 2, 0),
                           .hidden = extent_of(operation, "x", arguments.x, 2, 1),
                           .width = extent_of(operation, "gate", arguments.gate, 3, 1),
                           .experts = extent_of(operation, "gate", arguments.gate, 3, 0),
                           .top_k = top_k,
                           .dynamic_tokens = options.dynamic_tokens,
                           .router = arguments.logits ? router_of(operation, *arguments.logits,
                                                                  arguments.router_bias.has_value(), options.routing)
                                                      : Router{},
                           .id_dtype = arguments.experts ? arguments.experts->dtype() : DType::i32,
                           .weight_dtype = arguments.weights ? arguments.weights->dtype() : DType::f32,
                           .activation = options.activation,
                           .gated = arguments.up.has_value(),
                           .bias = arguments.gate_bias.has_value(),
                           .bias_dtype = arguments.gate_bias.value_or(arguments.x).dtype(),
                           .residual = arguments.residual.has_value(),
                           .block_fp8 = block_fp8,
                           .power_of_two_scales = options.power_of_two_scales,
                           .quantization = options.quantization,
                           .gpu = arguments.x.device().traits()};
  parameters.check(operation);  // before the bucket hides the number of tokens
  const int first_expert = checked_first_expert(operation, options.first_expert);
  require(!arguments.logits || std::int64_t{first_expert} + parameters.experts <= parameters.router.experts, operation,
          "first_expert plus the number of experts in gate", std::int64_t{first_expert} + parameters.experts,
          "at most the number in logits");
  if (options.dynamic_tokens) {
    static const int last_bucket = token_buckets().back();
    parameters.tokens =
        static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::min(parameters.tokens, last_bucket))));
  }

  std::vector<Argument> all = present(arguments.x, arguments.logits, arguments.router_bias);
  if (arguments.logits) all.emplace_back(options.routing.scale);
  add_present(all, arguments.experts, arguments.weights, first_expert);
  const GemmProblem up = parameters.up_gemm();
  add_weight(operation, up, {"gate", arguments.gate, arguments.gate_scale, arguments.gate_bias}, all);
  if (arguments.up) add_weight(operation, up, {"up", *arguments.up, arguments.up_scale, arguments.up_bias}, all);
  add_weight(operation, parameters.down_gemm(), {"down", arguments.down, arguments.down_scale, arguments.down_bias},
             all);
  add_present(all, arguments.residual, arguments.out);
  return {specialize(jit(), parameters), std::move(all)};
}

}  // namespace tilejit::kernels
