// How a statement declares its parts. Each has a static `operands(self, visit)`, and walking, rewriting, effects,
// bounds checks and verification all derive from that. It calls `visit` with:
//
//   (region, use)            a box that it reads or writes
//   (buffer, indices, use)   one element
//   (buffer, use)            all of a buffer that the passes have chosen, which `redirect` leaves alone
//   (expr)                   any other value
//   (var)                    a variable that it binds
//   (block)                  nested statements
//
// A null buffer, expression or variable is skipped.
#pragma once
#include <concepts>
#include <cstdint>
#include <type_traits>

namespace tilejit::ir {

enum class Use : std::uint8_t { read, write, update };

constexpr bool reads(Use use) { return use != Use::write; }
constexpr bool writes(Use use) { return use != Use::read; }

/// Calls `visit` for the kinds of operand that it takes. `node` may be const or not, so that reading and rebuilding
/// can't disagree about its parts.
template <class Node, class Visit>
void visit_operands(Node& node, const Visit& visit) {
  std::remove_const_t<Node>::operands(node, [&]<class Part, class... Rest>(Part& part, Rest&&... rest) {
    if constexpr (std::invocable<const Visit&, Part&, Rest...>) {
      if constexpr (std::constructible_from<bool, Part>) {
        if (!part) return;
      }
      visit(part, rest...);
    }
  });
}

}  // namespace tilejit::ir
