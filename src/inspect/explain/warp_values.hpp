// The values that expressions of the thread IR have in the lanes of one warp, as far as the code alone decides them.
#pragma once
#include <array>
#include <map>
#include <variant>

#include "compiler/layout/warp_grid.hpp"
#include "inspect/explain/divergence.hpp"

namespace tilejit::explain {

/// The statement that binds each variable in scope, where that says what its value is.
using Definitions = std::map<ir::Var, std::variant<const thread::Let*, const thread::Shuffle*, const thread::For*>>;

/// Something that is the same in all lanes, but has no one value: a loop's iteration, or what only a launch knows.
struct Choice {
  const void* subject;  ///< A variable or a register array.
  std::int64_t count;   ///< The values to try.
  bool is_complete;     ///< They are all that it can have.
};

enum class Certainty : std::uint8_t {
  known,    ///< Given the loops' iterations.
  assumed,  ///< From a stand-in for what only a launch knows.
  unknown,  ///< Each lane has its own data.
};

struct Lanes {
  std::array<Bits, layout::warp_size> bits{};
  Certainty certainty = Certainty::known;
};

class WarpValues {
 public:
  WarpValues(const thread::Kernel& kernel, const Definitions& definitions, const Divergence& divergence)
      : kernel_(kernel), definitions_(definitions), divergence_(divergence) {}

  /// `picks` numbers the value of some choices; the others have their first.
  void start(int warp, std::map<const void*, std::int64_t> picks);

  Lanes value_of(const ir::Expr& expr);

  /// The iterations of loops, and the other choices, that the values since `start` depend on.
  const std::vector<Choice>& iterations() const { return iterations_; }
  const std::vector<Choice>& assumptions() const { return assumptions_; }

 private:
  Lanes value_of(const ir::Var& var);
  Lanes derive(const ir::Var& var);
  Lanes counter_of(const thread::For& loop);
  Lanes stand_in(const void* subject, ir::Interval range, int multiple);
  std::int64_t pick(const Choice& choice, std::vector<Choice>& met);

  const thread::Kernel& kernel_;
  const Definitions& definitions_;
  const Divergence& divergence_;
  int warp_ = 0;
  std::map<const void*, std::int64_t> picks_;
  std::map<ir::Var, Lanes> values_;
  std::vector<Choice> iterations_;
  std::vector<Choice> assumptions_;
};

/// Nothing unless its bounds are constants.
std::optional<std::int64_t> iteration_count(const thread::For& loop);

}  // namespace tilejit::explain
