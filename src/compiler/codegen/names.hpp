#pragma once
#include <cstddef>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

namespace tilejit::codegen {

/// The CUDA identifiers of the variables and buffers in scope. No name shadows another, or anything of CUDA's.
class Names {
 public:
  /// Gives `object` the free identifier that is nearest to `wanted`.
  std::string bind(const void* object, std::string_view wanted);
  const std::string& of(const void* object) const;

  /// `release(mark())` frees what was bound in between.
  std::size_t mark() const { return bindings_.size(); }
  void release(std::size_t mark);

 private:
  struct Binding {
    const void* object;
    std::string stem;
    int uses_before;
  };
  std::vector<Binding> bindings_;
  std::unordered_map<const void*, std::string> names_;
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> uses_;
};

/// `text` as it can follow `//`.
std::string safe_comment(std::string_view text);

/// `text` as it can stand inside printf's format string.
std::string safe_format(std::string_view text);

}  // namespace tilejit::codegen
