#pragma once
#include <functional>
#include <map>
#include <vector>

#include "compiler/ir/program.hpp"
#include "inspect/sim/interpreter/coroutines.hpp"

namespace tilejit::sim {

/// Runs a block's roles as coroutines.
class Roles {
 public:
  struct Body {
    std::string name;
    std::function<void()> run;
  };

  /// Throws what a role throws, at a deadlock, and if a set isn't taken.
  void run(const std::vector<Body>& bodies);

  // For the running role.
  void set(const ir::Event& event, const Location& where);
  void wait(const ir::Event& event, const Location& where);

 private:
  /// For each event's number, how many of its sets are known to have been taken.
  using Knowledge = std::map<int, int>;

  struct Role {
    std::string name;
    ir::Event awaited;
    Location waits_at;
    Knowledge knowledge;
  };

  struct Signal {
    ir::Event event;
    int sets = 0;
    bool is_set = false;
    Location set_at;
    Knowledge published;
  };

  [[noreturn]] void fail_deadlocked() const;

  std::vector<Role> roles_;
  std::map<int, Signal> signals_;
  Coroutines coroutines_;
};

}  // namespace tilejit::sim
