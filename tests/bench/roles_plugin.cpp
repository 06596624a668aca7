#include <tilejit/tilejit.h>

#include "attention_by_roles.hpp"
#include "ping_pong.hpp"

void tilejit_register_kernels() {
  static const tilejit::Jit jit("attention_by_roles", attention_by_roles::kernel, {"B", "H", "S", "D", "blocks"});
  tilejit::register_kernel(jit);
  static const tilejit::Jit in_turns("ping_pong", ping_pong::kernel, {"B", "H", "S", "D", "slots"});
  tilejit::register_kernel(in_turns);
}
