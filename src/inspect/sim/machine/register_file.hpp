#pragma once
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "inspect/sim/bytes.hpp"
#include "inspect/sim/machine/access.hpp"

namespace tilejit::sim {

inline constexpr int word_bytes = 4;

/// Where a register array lies in every thread's file.
struct RegisterArray {
  std::string name;
  DType dtype;
  int offset;
  int bytes;
  Origin unwritten;
  bool used_by_wgmma = false;
};

/// Bytes of an array, counted from the start of the file.
struct RegisterRange {
  const RegisterArray* array;
  int offset;
  int bytes;
};

/// One thread's register arrays, and the rules for those that it lends to wgmma.
class RegisterFile {
 public:
  RegisterFile(int bytes, bool has_wgmma) : storage_(bytes), words_(has_wgmma ? bytes / word_bytes : 0) {}

  /// Makes the array undefined.
  void declare(const RegisterArray& array);

  /// For an ordinary instruction.
  Bytes use(const RegisterRange& range) {
    if (range.array->used_by_wgmma) note_use(range);
    return storage_.at(range.offset);
  }

  /// For a wgmma, until its group is retired.
  Bytes lend(const RegisterRange& range, bool as_accumulator, const Access& wgmma);

  void fence() { ++fences_; }
  void retire(std::uint32_t groups) { retired_ = groups; }

 private:
  struct Word {
    const Site* wgmma = nullptr;  ///< The last that it was lent to.
    std::uint32_t group = 0;
    std::uint32_t fences_at_use = 0;
    int accumulator_offset = 0;
    int accumulator_bytes = 0;  ///< 0 if it was lent as A.
  };

  std::span<Word> words_of(const RegisterRange& range);
  bool is_lent(const Word& word) const { return word.wgmma != nullptr && word.group >= retired_; }
  void note_use(const RegisterRange& range);

  Storage storage_;
  std::vector<Word> words_;
  std::uint32_t fences_ = 0;
  std::uint32_t retired_ = 0;
};

}  // namespace tilejit::sim
