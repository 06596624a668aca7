// The thread IR: what each thread runs. The printer turns it into CUDA one to one, and the simulator executes it.
#pragma once
#include <string>
#include <variant>
#include <vector>

#include "compiler/thread/instructions.hpp"
#include "runtime/artifact/launch_plan.hpp"
#include "target/target.hpp"

namespace tilejit::thread {

struct Stmt;
using Block = std::vector<Stmt>;

enum class Unroll : std::uint8_t { automatic, fully, never };

/// Runs over [start, stop); the body changes neither.
struct For {
  Var var;
  Expr start;
  Expr stop;
  Unroll unroll = Unroll::automatic;
  Block body;
  bool is_never_empty = false;  ///< The CUDA then tests the bounds only after each iteration.
  Expr goes_on;                 ///< If set, the loop ends after an iteration that leaves this false.
};

struct If {
  Expr condition;
  Block then_body;
  Block else_body;
  /// Where the condition fails, `then_body` would change nothing, so the condition may be undefined.
  bool only_saves_time = false;
};

using StmtNode =
    std::variant<Comment, Check, Let, Declare, Assign, Move, PairArithmetic, For, If, Read, Write, ReadVector,
                 WriteVector, TestAlignment, Atomic, AddVector, AwaitFlag, Print, Shuffle, Elect, Barrier, Pace,
                 EventBarrier, Signal, WaitGroup, AsyncCopy, LoadMatrix, StoreMatrix, Mma, Wgmma, Pin, MbarrierInit,
                 MbarrierArrive, MbarrierWait, RemoteWrite, TmaLoad, TmaStore, PrefetchMap, SetRegisters>;

struct Stmt {
  StmtNode node;
  Location where;
};

/// What the body calls one of the plan's parameters: a buffer for a pointer, neither for a tensor map, else a variable.
struct Parameter {
  Buffer buffer;
  Var var;
  bool read_only = false;         ///< Nothing writes the buffer while the kernel runs.
  std::string mapped = "tensor";  ///< The name of what a tensor map describes.
};

/// One `Var` or register array may be bound in several blocks, but never again where it is still in scope.
struct Kernel {
  KernelPlan plan;
  std::vector<Parameter> parameters;  ///< Parallel to `plan.parameters`.
  Var thread_index;                   ///< threadIdx.x
  Var block_index;                    ///< blockIdx.x
  Var block_count;                    ///< gridDim.x
  Var shared_base;  ///< The i32 address at which shared memory starts: a multiple of 1024, with a cluster's rank from
                    ///< bit 24.
  int min_blocks = 0;  ///< The second argument of __launch_bounds__, or 0 for none.
  Block body;
};

/// A note on a faster lowering that was declined, and why.
struct Remark {
  enum class Kind : std::uint8_t { gemm, copy, staging, pipeline };
  Kind kind;
  Location where;
  std::string text;
  std::string remedy;  ///< What would allow it, if anything that the user can change would.
};

struct Module {
  std::string name;
  Target target;
  std::vector<Kernel> kernels;  ///< Launched in order.
  std::vector<int> constant_arguments;
  std::vector<Remark> remarks;
};

}  // namespace tilejit::thread
