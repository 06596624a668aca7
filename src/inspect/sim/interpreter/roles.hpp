#pragma once
#include <functional>
#include <map>
#include <vector>

#include "compiler/ir/program.hpp"
#include "inspect/sim/interpreter/coroutines.hpp"
#include "inspect/sim/interpreter/ring.hpp"

namespace tilejit::sim {

/// Runs a block's roles as coroutines.
class Roles {
 public:
  struct Body {
    std::string name;
    std::function<void()> run;
  };

  /// Throws what a role throws, at a deadlock, and if a set or a commit isn't taken.
  void run(const std::vector<Body>& bodies);

  Ring& ring(const ir::Channel& channel);

  // For the running role.
  void set(const ir::Channel& event, const Location& where);
  void wait(const ir::Channel& event, const Location& where);

 private:
  /// For each event's number, how many of its sets are known to have been taken.
  using Knowledge = std::map<int, int>;

  struct Role {
    std::string name;
    std::string lacks;  ///< While it waits.
    Location waits_at;
    Knowledge knowledge;
  };

  struct Signal {
    ir::Channel event;
    int sets = 0;
    bool is_set = false;
    Location set_at;
    Knowledge published;
  };

  void await(const std::function<bool()>& is_ready, std::string lacks, const Location& where);
  [[noreturn]] void fail_deadlocked() const;

  std::vector<Role> roles_;
  std::map<int, Signal> signals_;
  std::map<int, Ring> rings_;
  Coroutines coroutines_;
};

}  // namespace tilejit::sim
