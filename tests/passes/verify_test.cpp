// The verifier catches a pass that damages a real schedule.
#include "compiler/passes/verify.hpp"

#include "compiler/ir/walk.hpp"
#include "compiler/lang/trace.hpp"
#include "compiler/lower/lower.hpp"
#include "passes/lowered.hpp"

namespace tilejit::test {
namespace {

using passes::Stage;

/// A GEMM's schedule after each pass.
struct GemmPasses {
  GemmPasses() {
    const ir::Program program = lang::trace("test", [] { gemm({}); });
    lower::lower_with_schedules(
        program, Variant(3, {.alignment = 16}), parse_target("sm_90a"),
        [&](std::string_view pass, const passes::Schedule& schedule) { after.emplace(pass, schedule); });
  }

  void verify(const passes::Schedule& schedule, Stage stage) const {
    passes::Verifier(after.at("split_roles")).check(schedule, stage, "the damage");
  }

  template <class Node>
  passes::Schedule without(const std::string& pass) const {
    passes::Schedule schedule = after.at(pass);
    schedule.kernel.body = ir::expand_stmts(schedule.kernel.body, [](const ir::Stmt& stmt, ir::Block& out) {
      if (!stmt.as<Node>()) out.push_back(stmt);
    });
    return schedule;
  }

  std::map<std::string, passes::Schedule> after;
};

TEST_CASE_METHOD(GemmPasses, "the verifier finds a variable outside its scope") {
  CHECK_NOTHROW(verify(after.at("map_blocks"), Stage::blocks_mapped));
  CHECK_THROWS_WITH(verify(without<ir::Let>("map_blocks"), Stage::blocks_mapped),
                    contains("after the damage") && contains("is used outside its scope"));
  CHECK_THROWS_WITH(verify(after.at("select_copies"), Stage::blocks_mapped), contains("is used outside its scope"));
}

TEST_CASE_METHOD(GemmPasses, "the verifier finds work that a pass has left undone") {
  CHECK_THROWS_WITH(verify(after.at("bind_operands"), Stage::gemms_selected), contains("earlier stage is left:\ngemm"));
  CHECK_THROWS_WITH(verify(after.at("select_gemms"), Stage::copies_expanded), contains("earlier stage is left:\ncopy"));
  CHECK_THROWS_WITH(verify(after.at("expand_copies"), Stage::fragments_laid_out), contains("has no layout"));
  CHECK_THROWS_WITH(verify(after.at("split_sums"), Stage::shared_laid_out), contains("shared0 has no layout"));
  CHECK_THROWS_WITH(verify(after.at("place_awaits"), Stage::allocated), contains("has no offset"));
}

TEST_CASE_METHOD(GemmPasses, "the verifier finds an accumulator read while its wgmma runs") {
  CHECK_NOTHROW(verify(after.at("place_awaits"), Stage::awaited));
  CHECK_THROWS_WITH(verify(without<ir::GemmWait>("place_awaits"), Stage::awaited),
                    contains("a wgmma may still use fragment0"));
}

TEST_CASE_METHOD(GemmPasses, "the verifier finds a ring's operations unpaired") {
  CHECK_NOTHROW(verify(after.at("pipeline_loops"), Stage::pipelined));
  CHECK_THROWS_WITH(verify(without<ir::ChannelRelease>("pipeline_loops"), Stage::pipelined),
                    contains("never released"));
  CHECK_THROWS_WITH(passes::verify_channel_ends({after.at("pipeline_loops")}, "the damage"),
                    contains("0 groups write the channel A_B and 1 read it"));
}

}  // namespace
}  // namespace tilejit::test
