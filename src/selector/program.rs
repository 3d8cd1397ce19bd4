//! Flat bytecode, its compiler, and the VM that runs it.
//!
//! The top of the VM's stack is its accumulator; operands below wait for their right-hand side. Jumps go
//! only forwards, so no instruction runs twice, and the stack's depth is known beforehand.

use hashbrown::HashMap;

use super::NESTING_MAX;
use super::expr::{Constant, Expr};
use super::field::Field;
use super::id::Spelling;
use super::like::Pattern;
use super::value::{self, Binary, Comparison, Logic, Unary, Value};

/// At each level of nesting OR, AND, a sum and a product can each hold one operand, and BETWEEN two.
const STACK_MAX: usize = 6 * (NESTING_MAX + 1) + 1;

#[derive(Debug)]
pub(super) struct Program {
    code: Box<[Op]>,
    /// What the program reads, each once. A slot is an index into this.
    pub fields: Box<[Field]>,
    /// Not counting the accumulator.
    stack_depth: usize,
}

/// Each instruction but `Push` and `ShortCircuit` leaves its result in the accumulator.
#[derive(Debug)]
enum Op {
    Constant(Constant),
    Load {
        slot: usize,
    },
    Push,
    Unary(Unary),
    /// Pops its left operand.
    Binary(Binary),
    BinaryConstant(Binary, Constant),
    /// `Load` and `BinaryConstant` in one, since most selectors are little else.
    Test {
        slot: usize,
        op: Comparison,
        constant: Constant,
    },
    /// Jumps if the accumulator settles the AND or OR, and otherwise pushes it.
    ShortCircuit {
        op: Logic,
        target: u32,
    },
    /// Pops its left operand.
    Logic(Logic),
    /// Pops the low bound and the value.
    Between {
        outside: bool,
    },
    /// Sorted by length, then by content.
    In(Box<[Box<[u8]>]>),
    Like(Box<Pattern>),
}

impl Program {
    pub fn compile(expr: Expr) -> Program {
        let mut compiler = Compiler::default();
        compiler.expr(expr);
        assert!(compiler.depth_max < STACK_MAX, "the parser bounds nesting");
        Program {
            code: compiler.code.into(),
            fields: compiler.fields.into(),
            stack_depth: compiler.depth_max,
        }
    }

    /// The operator and constant of a program that only compares slot 0, as most do.
    #[inline(always)]
    pub fn sole_test(&self) -> Option<(Comparison, Value<'_>)> {
        if let [Op::Test { op, constant, .. }] = &*self.code {
            Some((*op, constant.value()))
        } else {
            None
        }
    }

    /// Runs over the values that `load` gives for each slot. `None` is UNKNOWN.
    #[inline(always)]
    pub fn run<'m>(&self, mut load: impl FnMut(usize) -> &'m Value<'m>) -> Option<bool> {
        match (self.sole_test(), self.stack_depth) {
            (Some((op, constant)), _) => op.apply(load(0), &constant),
            (_, ..4) => self.interpret::<4>(&mut load),
            (_, ..32) => self.interpret::<32>(&mut load),
            _ => self.interpret::<STACK_MAX>(&mut load),
        }
    }

    /// Never inlined, so that a shallow program does not pay for a deep one's stack frame.
    #[inline(never)]
    fn interpret<'m, const DEPTH: usize>(
        &self,
        load: &mut dyn FnMut(usize) -> &'m Value<'m>,
    ) -> Option<bool> {
        let mut stack = [const { Value::Null }; DEPTH];
        let (mut top, mut next) = (0, 0);
        while let Some(op) = self.code.get(next) {
            next += 1;
            top -= op.pops();
            match op {
                Op::Constant(constant) => stack[top] = constant.value(),
                Op::Load { slot } => stack[top] = *load(*slot),
                Op::ShortCircuit { op, target } if stack[top].truth() == Some(op.decisive()) => {
                    next = *target as usize
                }
                Op::Push | Op::ShortCircuit { .. } => top += 1,
                Op::Unary(op) => stack[top] = op.apply(&stack[top]),
                Op::Binary(op) => stack[top] = op.apply(&stack[top], &stack[top + 1]),
                Op::BinaryConstant(op, constant) => {
                    stack[top] = op.apply(&stack[top], &constant.value())
                }
                Op::Test { slot, op, constant } => {
                    stack[top] = Value::of_truth(op.apply(load(*slot), &constant.value()))
                }
                Op::Logic(op) => {
                    stack[top] =
                        Value::of_truth(op.apply(stack[top].truth(), stack[top + 1].truth()))
                }
                Op::Between { outside } => {
                    let truth =
                        value::between(&stack[top], &stack[top + 1], &stack[top + 2], *outside);
                    stack[top] = Value::of_truth(truth);
                }
                Op::Like(_) if matches!(stack[top], Value::Null) => {}
                Op::In(strings) => {
                    let listed = |text: &Spelling| {
                        strings.binary_search_by(|s| text.order(s).reverse()).is_ok()
                    };
                    stack[top] = Value::of_truth(stack[top].spell().as_ref().map(listed));
                }
                Op::Like(pattern) => {
                    let text = stack[top].spell();
                    stack[top] =
                        Value::Bool(text.as_ref().is_some_and(|text| pattern.matches(text)));
                }
            }
        }
        stack[0].truth()
    }
}

impl Op {
    #[inline(always)]
    fn pops(&self) -> usize {
        match self {
            Op::Binary(_) | Op::Logic(_) => 1,
            Op::Between { .. } => 2,
            _ => 0,
        }
    }
}

#[derive(Default)]
struct Compiler {
    code: Vec<Op>,
    fields: Vec<Field>,
    slots: HashMap<Field, usize>,
    depth: usize,
    depth_max: usize,
}

impl Compiler {
    fn expr(&mut self, expr: Expr) {
        match expr {
            Expr::Constant(constant) => self.emit(Op::Constant(constant)),
            Expr::Field(field) => self.load(field),
            Expr::Unary(op, operand) => {
                self.expr(*operand);
                self.emit(Op::Unary(op));
            }
            Expr::Chain(first, rest) => self.chain(*first, rest),
            Expr::Logic(op, operands) => self.logic(op, operands),
            Expr::Between { operands, outside } => {
                for (index, operand) in (*operands).into_iter().enumerate() {
                    self.expr(operand);
                    self.emit(if index < 2 { Op::Push } else { Op::Between { outside } });
                }
            }
            Expr::In(field, mut strings) => {
                strings.sort_unstable_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
                self.load(field);
                self.emit(Op::In(strings.into()));
            }
            Expr::Like(field, pattern) => {
                self.load(field);
                self.emit(Op::Like(pattern));
            }
        }
    }

    fn chain(&mut self, first: Expr, rest: Vec<(Binary, Expr)>) {
        self.expr(first);
        for (op, right) in rest {
            match (self.code.last(), op, right) {
                // No jump lands between the two: a jump's target follows a `Logic`.
                (Some(&Op::Load { slot }), Binary::Comparison(op), Expr::Constant(constant)) => {
                    self.code.pop();
                    self.emit(Op::Test { slot, op, constant });
                }
                (_, _, Expr::Constant(constant)) => self.emit(Op::BinaryConstant(op, constant)),
                (_, _, right) => {
                    self.emit(Op::Push);
                    self.expr(right);
                    self.emit(Op::Binary(op));
                }
            }
        }
    }

    fn logic(&mut self, op: Logic, operands: Vec<Expr>) {
        let mut operands = operands.into_iter();
        self.expr(operands.next().expect("folding leaves at least two operands"));
        let mut jumps = Vec::new();
        for operand in operands {
            jumps.push(self.code.len());
            self.emit(Op::ShortCircuit { op, target: 0 });
            self.expr(operand);
            self.emit(Op::Logic(op));
        }
        let target = self.code.len() as u32;
        for jump in jumps {
            self.code[jump] = Op::ShortCircuit { op, target };
        }
    }

    fn load(&mut self, field: Field) {
        let slot = *self.slots.entry(field).or_insert_with_key(|field| {
            self.fields.push(field.clone());
            self.fields.len() - 1
        });
        self.emit(Op::Load { slot });
    }

    fn emit(&mut self, op: Op) {
        self.depth += usize::from(matches!(op, Op::Push | Op::ShortCircuit { .. }));
        self.depth -= op.pops();
        self.depth_max = self.depth_max.max(self.depth);
        self.code.push(op);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::selector::parser::parse;

    fn compile(text: &str) -> Program {
        Program::compile(parse(text).unwrap())
    }

    fn loads(text: &str) -> Vec<usize> {
        let mut slots = Vec::new();
        compile(text).run(|slot| {
            slots.push(slot);
            &Value::Long(1)
        });
        slots
    }

    #[test]
    fn constants_fold_away() {
        for text in
            ["a > 60 * 60 * (20 + 4)", "1 < 2 AND a = -1", "a LIKE 'x' OR NOT 2 BETWEEN 1 AND 3"]
        {
            assert!(matches!(*compile(text).code, [Op::Test { .. }]), "{text}");
        }
        assert!(compile("a = 1 AND 1 > 2").fields.is_empty());
    }

    #[test]
    fn settled_logic_reads_no_further() {
        assert_eq!(loads("a = 1 OR b = 1"), [0]);
        assert_eq!(loads("a = 2 AND b = 1 AND c = 1 OR d = 1"), [0, 3]);
    }
}
