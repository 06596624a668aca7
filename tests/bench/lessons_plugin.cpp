// The lessons' kernels, and other spellings of them.
#include <tilejit/tilejit.h>

#include <vector>

#include "attention_backward.hpp"
#include "attention_by_roles.hpp"
#include "mla_decode.hpp"
#include "passes/spellings.hpp"
#include "ping_pong.hpp"

namespace {

std::vector<tilejit::Jit> all_spellings() {
  std::vector<tilejit::Jit> all;
  for (const auto& [name, kernel] : tilejit::test::attention_spellings())
    all.emplace_back("attention_spelled_" + name, kernel);
  for (const auto& [name, kernel] : tilejit::test::gemm_spellings()) all.emplace_back("gemm_spelled_" + name, kernel);
  return all;
}

}  // namespace

void tilejit_register_kernels() {
  using namespace tilejit;
  static const Jit by_roles("attention_by_roles", attention_by_roles::kernel, {"B", "H", "S", "D", "blocks"});
  register_kernel(by_roles);
  static const Jit in_turns("ping_pong", ping_pong::kernel, {"B", "H", "S", "D", "slots"});
  register_kernel(in_turns);
  static const Jit backward("attention_backward_lesson", attention_backward::kernel, {"D", "causal"});
  register_kernel(backward);
  static const Jit mla("mla_lesson", mla_decode::kernel, {"heads", "scale"});
  register_kernel(mla);

  static const std::vector<Jit> spellings = all_spellings();
  for (const Jit& spelling : spellings) register_kernel(spelling);
}
