//! The conditions under which the source model's runtime rejects its inputs.
//!
//! Each check is a boolean variable that says whether it has failed, so branches and loops carry it as they do
//! any other. `lower::checks::enforce` makes the finished graph fail on them.

use super::{Builder, Fact, Lowered, Value, Variable, elements};
use crate::onnx::check_name;
use crate::tensor::DataType;

impl Builder {
    /// Rejects a request unless every element of `holds` is true. `problem` is the message for the caller.
    pub fn require(&mut self, holds: Value, problem: &str) -> Lowered<()> {
        let fails = self.op("Not", &[holds])?;
        self.reject_if(fails, problem)
    }

    /// Rejects a request if any element of `fails` is true.
    pub fn reject_if(&mut self, fails: Value, problem: &str) -> Lowered<()> {
        let mut fails = self.any(fails)?;
        if self.number(fails) == Some(0.0) {
            return Ok(());
        }
        let message = self.located(problem);
        let variable = match self.checks.get(&message) {
            Some(&known) => known,
            None => {
                let passed = self.scalar(DataType::Bool, 0.0);
                self.local_variable(passed)
            }
        };
        self.checks.insert(message, variable);
        if self.number(self.read(variable)) != Some(0.0) {
            fails = self.op("Or", &[self.read(variable), fails])?;
        }
        self.assign(variable, fails)
    }

    fn any(&mut self, flags: Value) -> Lowered {
        match self.fixed_shape(flags) {
            Some(shape) if shape.is_empty() => return Ok(flags),
            Some(shape) if shape.contains(&0) => return Ok(self.scalar(DataType::Bool, 0.0)),
            _ => {}
        }
        let ones = self.cast(flags, DataType::I32)?;
        let count = self.op_with("ReduceSum", &[ones], [("keepdims", false.into())])?;
        self.op_scalar("Greater", count, 0.0)
    }

    /// A problem, with the source model's node that is being lowered.
    pub fn located(&self, problem: &str) -> String {
        format!("{problem} (at {:?})", self.origin)
    }

    /// Each check's message, and whether it has failed.
    pub fn checks(&self) -> Vec<(String, Value)> {
        let each = |(message, &variable): (&String, &Variable)| (message.clone(), self.read(variable));
        self.checks.iter().map(each).collect()
    }

    /// Zeros of `datatype` in the shape of `fails`. Making them fails if any element of that is true.
    pub fn zeros_unless(&mut self, fails: Value, datatype: DataType, message: &str) -> Lowered {
        let (index, table) = (self.cast(fails, DataType::I32)?, elements::vector(vec![0i32]));
        let table = self.constant(table);
        let table = self.cast(table, datatype)?;
        let fact = Fact::new(datatype, self.fact(fails).shape.clone());
        let outer = std::mem::replace(&mut self.origin, check_name(message).into());
        let zeros = self.op_typed("Gather", &[table, index], [], vec![fact]);
        self.origin = outer;
        Ok(zeros?[0])
    }
}
