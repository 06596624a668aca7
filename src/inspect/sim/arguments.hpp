// The tensors of one call, as both CPU devices see them.
#pragma once
#include <string>
#include <vector>

#include "compiler/ir/expr.hpp"
#include "inspect/sim/bytes.hpp"
#include "inspect/sim/footprint.hpp"
#include "runtime/artifact/signature.hpp"

namespace tilejit::sim {

/// A tensor or a workspace. A scalar has no data.
struct Argument {
  std::string name;
  DType dtype = DType::f32;
  Location where;
  std::byte* data = nullptr;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;
  Footprint footprint;
  bool written = false;         ///< By the program, through this argument or an identical one.
  std::vector<Origin> origins;  ///< Of a workspace's bytes.
  bool is_all_memory = false;   ///< It is no argument: the kernel follows pointers.
  bool is_changed = true;       ///< By the simulated kernel so far. Before the first, by whatever came before the call.
  bool is_settled = false;      ///< No kernel before the simulated one is still writing it.

  Bytes base() { return {data, origins.empty() ? nullptr : origins.data()}; }
  bool is_same_view(const Argument& other) const;
};

/// The parameters, then the workspaces; `declared` says where each stands in the user's source.
std::vector<Argument> bind_arguments(const Signature& signature, const BoundCall& call,
                                     const std::vector<Location>& declared, Origins& origins);

/// Throws if the call has left one of its `lang::Flags` raised, which would let a later call's wait pass.
void require_flags_taken(const std::vector<Argument>& arguments);

/// For a global with fixed strides.
Argument all_memory(const ir::Buffer& buffer);

/// Throws unless this process can read the bytes, and with `writes` change them.
void require_mapped(std::string_view tensor, std::byte* address, int bytes, bool writes);

}  // namespace tilejit::sim
