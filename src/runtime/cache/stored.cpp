#include "runtime/cache/stored.hpp"

#include "runtime/cache/archive.hpp"
#include "runtime/cache/files.hpp"

namespace tilejit::cache {
namespace {

template <class Content>
Stored<Content> read_stored(const std::string& path, const Digest& key,
                            Content (*decode_file)(const Digest&, std::string_view)) {
  std::optional<std::string> bytes;
  try {
    bytes = read_file(path);
    if (!bytes) return {Condition::missing, path + " is missing"};
    return {Condition::intact, "", decode_file(key, *bytes)};
  } catch (const LaterFormat& error) {
    return {Condition::later, fmt::format("{} can't be used: {}", path, error.what())};
  } catch (const Error& error) {
    if (bytes) return {Condition::damaged, fmt::format("{} is damaged: {}", path, error.what())};
    return {Condition::unreadable, fmt::format("{} can't be read: {}", path, error.what())};
  }
}

}  // namespace

Stored<Artifact> read_entry(const std::string& path, const Digest& key) { return read_stored(path, key, decode_entry); }

Stored<Winner> read_winner(const std::string& path, const Digest& key) { return read_stored(path, key, decode_winner); }

}  // namespace tilejit::cache
