#include "inspect/sim/machine/register_file.hpp"

#include "base/math.hpp"

namespace tilejit::sim {
namespace {

[[noreturn]] void fail_lent(const RegisterArray& array, const Site& wgmma) {
  fail("the registers of {} are touched while the wgmma at {} that uses them may still be in flight", array.name,
       to_string(wgmma.where));
}

}  // namespace

void RegisterFile::declare(const RegisterArray& array) {
  if (array.used_by_wgmma) {
    for (const Word& word : words_of({&array, array.offset, array.bytes})) {
      if (is_lent(word)) fail_lent(array, *word.wgmma);
    }
  }
  storage_.at(array.offset).mark(array.bytes, array.unwritten);
}

Bytes RegisterFile::lend(const RegisterRange& range, bool as_accumulator, const Access& wgmma) {
  const int offset = as_accumulator ? range.offset : 0;
  const int bytes = as_accumulator ? range.bytes : 0;
  for (Word& word : words_of(range)) {
    if (word.fences_at_use == fences_) {
      fail("missing wgmma.fence between this wgmma and the last ordinary use of {}", range.array->name);
    }
    // Two wgmmas in flight may share an A operand, or one whole accumulator.
    if (is_lent(word) && (word.accumulator_offset != offset || word.accumulator_bytes != bytes)) {
      fail_lent(*range.array, *word.wgmma);
    }
    word = {wgmma.site, wgmma.time, word.fences_at_use, offset, bytes};
  }
  return storage_.at(range.offset);
}

std::span<RegisterFile::Word> RegisterFile::words_of(const RegisterRange& range) {
  return {words_.begin() + range.offset / word_bytes,
          words_.begin() + ceil_div(range.offset + range.bytes, word_bytes)};
}

void RegisterFile::note_use(const RegisterRange& range) {
  for (Word& word : words_of(range)) {
    if (is_lent(word)) fail_lent(*range.array, *word.wgmma);
    word.fences_at_use = fences_;
  }
}

}  // namespace tilejit::sim
