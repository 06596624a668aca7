// Reading a stored file, and telling apart the reasons for which it may be of no use.
#pragma once
#include <optional>
#include <string>

#include "runtime/cache/winner.hpp"

namespace tilejit::cache {

enum class Condition : std::uint8_t {
  intact,
  missing,
  damaged,
  unreadable,
  later,  ///< Intact, and in a later release's format.
};

/// Such a file may be of use to another user or release, so it is neither removed as damaged nor replaced.
constexpr bool is_foreign(Condition condition) {
  return condition == Condition::unreadable || condition == Condition::later;
}

template <class Content>
struct Stored {
  Condition condition;
  std::string fault;  ///< "PATH is damaged: its checksum is wrong"; empty if it is intact.
  std::optional<Content> content;
};

// These change nothing.
Stored<Artifact> read_entry(const std::string& path, const Digest& key);
Stored<Winner> read_winner(const std::string& path, const Digest& key);

}  // namespace tilejit::cache
