#include <tilejit/picture.hpp>

#include "inspect/picture/markup.hpp"
#include "support/test.hpp"

namespace tilejit::test {
namespace {

const ThreadLayout& atom() {
  static const ThreadLayout layout = TiledMma::atom("m16n8k16").c();
  return layout;
}

TEST_CASE("a small picture labels each cell with its thread and register") {
  const std::string text = Picture(atom()).text();
  CHECK_THAT(text, contains("\n 9 | T4:r2  T4:r3  T5:r2  T5:r3  T6:r2 "));
  CHECK_THAT(text, contains("T5: thread 5 holds the element."));
  CHECK_THAT(Picture(atom(), {.thread = 5}).text(), contains("\n 9 | .     .     T5:r2 T5:r3 .  "));
}

TEST_CASE("a large picture labels each run, and says who holds copies") {
  const std::string text = Picture(TiledMma::atom("m16n8k16").over_warps(2, 2).over_tile(64, 64, 64).a()).text();
  CHECK_THAT(text, contains("\n17 | 36  37  38  39  36 "));
  CHECK_THAT(text, contains("2 threads have each element: the one shown, and that plus 64."));
}

TEST_CASE("a swizzled tile is drawn with its swizzle and without") {
  const Picture picture(MemoryLayout::swizzle_atom(128, DType::f16), DType::f16, {.compare_unswizzled = true});
  const std::string text = picture.text();
  const std::size_t second = text.find("Without it");
  CHECK_THAT(text.substr(0, second), contains("\n1 | 72 b4-7 ") && contains("as ldmatrix does: no bank conflicts"));
  CHECK_THAT(text.substr(second), contains("\n1 | 64 b0-3 ") && contains("as ldmatrix does: 8-way bank conflicts"));
  for (const std::string& markup : {picture.svg(), picture.html()})
    CHECK_THAT(markup, contains("b4: bank 4 of shared memory"));
}

TEST_CASE("leading dimensions are stacked, and long rows folded") {
  CHECK_THAT(Picture(MemoryLayout::row_major({2, 3, 4}), DType::f32).text(), contains("\n1,2 | 20:b20 "));
  CHECK_THAT(Picture(ThreadLayout::coalesced({131}, 32, DType::f32)).text(), contains("\n128 | "));
}

TEST_CASE("a title stays text") {
  const Picture picture(atom(), {.title = "<b>&\"\x1b"});
  for (const std::string& markup : {picture.svg(), picture.html()})
    CHECK_THAT(markup, contains("&lt;b&gt;&amp;&quot;\uFFFD") && !contains("<b>"));
  CHECK_THAT(picture.text(), !contains("\x1b"));
}

TEST_CASE("only valid, printable UTF-8 passes") {
  CHECK(picture::printable("größe\t×\n😀") == "größe\t×\n😀");
  for (const char* bad : {"\x80", "\xc3", "\xc0\xaf", "\xc2\x9b", "\xed\xa0\x80", "\xef\xbf\xbf", "\xf4\x90\x80\x80"}) {
    std::string want;
    for (const char* byte = bad; *byte != 0; ++byte) want += "\uFFFD";
    CHECK(picture::printable(bad) == want);
  }
}

TEST_CASE("a thread that isn't there can't be picked") {
  CHECK_THROWS_WITH(Picture(atom(), {.thread = 32}), contains("no thread 32"));
  CHECK_THROWS_WITH(Picture(MemoryLayout::row_major({8}), DType::f16, {.thread = 0}), contains("no threads"));
}

}  // namespace
}  // namespace tilejit::test
