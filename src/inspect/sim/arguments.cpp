#include "inspect/sim/arguments.hpp"

#include <sys/uio.h>
#include <unistd.h>

#include <bit>

#include "compiler/ir/program.hpp"

namespace tilejit::sim {
namespace {

Argument bind_argument(const ParameterSpec& spec, const BoundArgument& bound, const Location& where) {
  Argument argument{.name = spec.name, .dtype = storage_type(spec.dtype), .where = where, .written = spec.written};
  if (spec.is_scalar) return argument;
  argument.data = static_cast<std::byte*>(bound.data);
  argument.shape.assign(bound.shape.begin(), bound.shape.begin() + std::ssize(spec.shape));
  argument.strides.assign(bound.strides.begin(), bound.strides.begin() + std::ssize(spec.shape));
  argument.footprint = Footprint(argument.shape, argument.strides, size_of(storage_type(spec.dtype)));
  return argument;
}

}  // namespace

bool Argument::is_same_view(const Argument& other) const {
  return data == other.data && dtype == other.dtype && shape == other.shape && strides == other.strides;
}

std::vector<Argument> bind_arguments(const Signature& signature, const BoundCall& call,
                                     const std::vector<Location>& declared, Origins& origins) {
  ensure(call.arguments.size() == signature.parameters.size() + signature.workspaces.size(),
         "the call doesn't fit the signature");
  std::vector<Argument> arguments;
  const auto next = [&](const ParameterSpec& spec) -> Argument& {
    return arguments.emplace_back(bind_argument(spec, call.arguments[arguments.size()], declared[arguments.size()]));
  };
  for (const ParameterSpec& spec : signature.parameters) next(spec);
  for (const ParameterSpec& spec : signature.workspaces) {
    Argument& workspace = next(spec);
    workspace.origins.assign(workspace.footprint.span(), origins.of(workspace.name, workspace.where));
  }

  for (const Argument& argument : arguments) {
    if (!argument.written) continue;
    for (Argument& other : arguments) {
      if (argument.is_same_view(other)) other.written = true;
    }
  }
  return arguments;
}

void require_flags_taken(const std::vector<Argument>& arguments) {
  constexpr int bytes = sizeof ir::raised_flag;
  for (const Argument& argument : arguments) {
    if (argument.dtype != DType::u64) continue;
    for (std::size_t at = 0; at < argument.origins.size(); at += bytes) {
      if (argument.origins[at] == Origin::defined && load_bits(argument.data + at, DType::u64) == ir::raised_flag)
        fail_at(argument.where, "flag {} of {} is raised, but no block takes it.", at / bytes, argument.name);
    }
  }
}

Argument all_memory(const ir::Buffer& buffer) {
  const std::vector<int> shape = ir::tile_shape(buffer);
  return {.name = buffer->name,
          .dtype = buffer->dtype,
          .where = buffer->where,
          .data = std::bit_cast<std::byte*>(ir::first_address),
          .shape = {shape.begin(), shape.end()},
          .strides = buffer->fixed_strides,
          .written = true,  // through some other name, perhaps
          .is_all_memory = true};
}

void require_mapped(std::string_view tensor, std::byte* address, int bytes, bool writes) {
  std::array<std::byte, 16> held{};
  const iovec own{held.data(), static_cast<std::size_t>(bytes)}, pointed{address, own.iov_len};
  const pid_t self = getpid();
  if (process_vm_readv(self, &own, 1, &pointed, 1, 0) == bytes &&
      (!writes || process_vm_writev(self, &own, 1, &pointed, 1, 0) == bytes))
    return;
  fail("{} reaches the address {}, where there is no {}memory; check its pointer and its extents", tensor,
       static_cast<const void*>(address), writes ? "writable " : "");
}

}  // namespace tilejit::sim
