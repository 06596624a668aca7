#include "target/target.hpp"

#include "support/test.hpp"

namespace tilejit::test {
namespace {

TEST_CASE("only sm_90a has wgmma") {
  CHECK(parse_target("sm_90a").has(Feature::wgmma));
  for (const char* name : {"sm_80", "sm_90", "sm_100a", "sm_120"}) CHECK_FALSE(parse_target(name).has(Feature::wgmma));
  CHECK(parse_target("sm_90a").shared_bytes == 232448);
  CHECK(parse_target("sm_80").shared_bytes == 166912);
  CHECK(parse_target("sm_89").shared_bytes == 101376);
}

TEST_CASE("Blackwell has TMA, and multicast and setmaxnreg only where the suffix allows them") {
  using enum Feature;
  for (const char* name : {"sm_100", "sm_103", "sm_120", "sm_121", "sm_90+tma"}) {
    CAPTURE(name);
    const Target target = parse_target(name);
    CHECK(target.features.contains({tma, stmatrix, clusters}));
    CHECK((target.features & Features{multicast, setmaxnreg, wgmma}).empty());
  }
  CHECK(parse_target("sm_100a").features.contains({multicast, setmaxnreg}));
  CHECK_FALSE(parse_target("sm_120a").has(multicast));
  CHECK_FALSE(parse_target("sm_90").has(tma));
}

TEST_CASE("an option is part of the name only where it adds a feature") {
  CHECK(parse_target("sm_90+tma").name == "sm_90+tma");
  CHECK(parse_target("sm_90+tma").architecture() == "sm_90");
  CHECK(parse_target("sm_90a+tma").name == "sm_90a");
  CHECK_THROWS_WITH(parse_target("sm_80+tma"), contains("sm_80 has no option 'tma'."));
}

TEST_CASE("a name that is no target is refused") {
  for (const char* name : {"", "sm_", "sm_75", "sm_80a", "sm_090", "sm_90ab", "compute_90", "90", "sm_-90", "sm_90+",
                           "+tma", "sm_90+wgmma"}) {
    CHECK_THROWS_WITH(parse_target(name), contains("is not a target"));
  }
}

TEST_CASE("a cubin runs within its family") {
  CHECK(best_target(90).name == "sm_90a");
  CHECK(best_target(86).name == "sm_86");
  CHECK(runs_on(parse_target("sm_80"), 86));
  CHECK(runs_on(parse_target("sm_90"), 90));
  CHECK_FALSE(runs_on(parse_target("sm_86"), 80));
  CHECK_FALSE(runs_on(parse_target("sm_80"), 90));
  CHECK_FALSE(runs_on(parse_target("sm_100a"), 103));
  CHECK(runs_on(parse_target("sm_90+tma"), 90));
}

TEST_CASE("Orin shares no cubins with other GPUs") {
  CHECK(runs_on(parse_target("sm_87"), 87));
  CHECK_FALSE(runs_on(parse_target("sm_80"), 87));
  CHECK_FALSE(runs_on(parse_target("sm_86"), 87));
  CHECK_FALSE(runs_on(parse_target("sm_87"), 89));
}

}  // namespace
}  // namespace tilejit::test
