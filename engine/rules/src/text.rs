//! Reads the text IR. Each statement's right side is an expression of the rule language, so it is checked and typed by
//! the same code as a rule's replacement.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_ir::{
    Action, Control, DType, Expr, FORMAT_VERSION, MAX_EXTENT, OpKind, Program, Region, Symbol, TileLoop, Tiles, Type,
    Value, bail, ensure,
};
use tenon_syntax::ast::{self, Expression, Form, Name, SCHEDULED};
use tenon_syntax::{Source, Span};

use crate::check::Checker;
use crate::code::Place;
use crate::stop::{Outcome, Stop};
use crate::{Datum, Error, Session, Weights};

impl<'l> Session<'l> {
    /// Reads a program.
    pub fn read_program(&mut self, source: &Source, weights: Weights<'l>) -> Result<Program, Error> {
        let tree = tenon_syntax::parse_program(source)?;
        self.weights = Some(weights);
        let file = self.library.sources.len();
        let bounded = |(name, max): &(Name, u32)| Symbol { max: MAX_EXTENT.min((*max).into()), ..extent(name.text) };
        let signed = tree.signed.iter().map(|name| Symbol::signed(extent(name.text).name));
        let declared = tree.bounds.iter().rev().map(bounded).chain(signed).map(|it| (it.name.clone(), it)).collect();
        let read = Reader { session: self, file, declared, names: FxHashMap::default() }.program(&tree);
        self.weights = None;
        read.map_err(|stop| match stop {
            Stop::Failed(fault) | Stop::Refused(fault)
                if let Some(place) = fault.place.filter(|it| it.file == file) =>
            {
                source.error(place.span, fault.message).into()
            }
            other => self.report(other),
        })
    }
}

struct Reader<'a, 'l, 's> {
    session: &'a mut Session<'l>,
    /// The position that stands for this text among the library's files.
    file: usize,
    /// The symbols that are bounded or signed.
    declared: FxHashMap<Arc<str>, Symbol>,
    /// The values and tile loops in scope.
    names: FxHashMap<&'s str, Datum>,
}

impl<'s> Reader<'_, '_, 's> {
    fn program(&mut self, tree: &ast::Program<'s>) -> Outcome<Program> {
        let (version, span) = tree.version;
        self.at(span, |_| {
            ensure!(
                version == FORMAT_VERSION,
                "this is version {version} of the text IR, and this Tenon reads version {FORMAT_VERSION}"
            );
            Ok(())
        })?;
        for (_, name, ty) in &tree.inputs {
            let ty = self.ty(ty)?;
            let input = self.session.graph.add_input(ty);
            self.define(*name, input.into())?;
        }
        for guard in &tree.guards {
            self.at(guard.span, |reader| {
                let condition = reader.eval(guard)?;
                ensure!(reader.session.assume(&condition)?, "this guard never holds");
                Ok(())
            })?;
        }
        tree.statements
            .iter()
            .try_for_each(|statement| self.at(statement.span, |reader| reader.statement(statement)))?;
        for name in tree.outputs.iter().map(|(_, name)| name).chain(&tree.anchors) {
            let output = self.value(*name)?;
            self.session.graph.add_output(output);
        }
        let input_names = tree.inputs.iter().map(|(name, ..)| name.clone()).collect();
        let program = self.session.finish(input_names, tree.outputs.iter().map(|(name, _)| name.clone()).collect());
        tenon_ir::verify(&program)?;
        Ok(program)
    }

    fn statement(&mut self, statement: &ast::Statement<'s>) -> Outcome<()> {
        self.session.staging.node = statement.results[0].text.into();
        let results = match &statement.op {
            ast::Op::Plain { value, schedule, types } => self.plain(value, schedule.as_ref(), types)?,
            ast::Op::Control { action, operands, defines, types } => self.control(*action, operands, defines, types)?,
            ast::Op::Dispatch(body) => {
                self.region(body).and_then(|(body, operands)| self.region_op(OpKind::Dispatch(body), &operands))?
            }
            ast::Op::Global(body) => {
                self.region(body).and_then(|(body, operands)| self.region_op(OpKind::Global(body), &operands))?
            }
            ast::Op::Tiles { ty, loops, merged, threads, body } => {
                let ty = self.ty(ty)?;
                let threads = threads.as_ref().map_or(Ok(Expr::ONE), |threads| self.index(threads))?;
                let outer = self.session.graph.tile_loops.len();
                let tile_loops = loops.iter().map(|it| self.tile_loop(&ty, it)).collect::<Outcome<_>>()?;
                let (body, operands) = self.region(body)?;
                self.session.graph.tile_loops.truncate(outer);
                loops.iter().for_each(|it| _ = self.names.remove(it.name.text));
                self.region_op(
                    OpKind::Tiles(Arc::new(Tiles { ty, loops: tile_loops, merged: *merged, threads, body })),
                    &operands,
                )?
            }
        };
        ensure!(
            results.len() == statement.results.len(),
            "this gives {} values, but {} are named",
            results.len(),
            statement.results.len()
        );
        statement.results.iter().zip(results).try_for_each(|(name, result)| self.define(*name, result.into()))
    }

    fn plain(
        &mut self,
        value: &Expression<'s>,
        schedule: Option<&Expression<'s>>,
        types: &[ast::TensorType<'s>],
    ) -> Outcome<Vec<Value>> {
        let mut result = self.eval(value)?;
        if let Some(schedule) = schedule {
            self.names.insert(SCHEDULED, result);
            self.session.is_stored_schedule = true;
            let scheduled = self.eval(schedule);
            self.session.is_stored_schedule = false;
            result = scheduled?;
        }
        let results = result.tensors()?;
        ensure!(
            types.is_empty() || types.len() == results.len(),
            "this gives {} values, but has {} types",
            results.len(),
            types.len()
        );
        for (stated, &result) in types.iter().zip(&results) {
            let (stated, actual) = (self.ty(stated)?, self.session.graph.ty(result));
            ensure!(stated == *actual, "this is {actual}, not {stated}");
        }
        Ok(results)
    }

    fn control(
        &mut self,
        action: Name,
        operands: &[Vec<Name<'s>>],
        defines: &[Name<'s>],
        types: &[ast::TensorType<'s>],
    ) -> Outcome<Vec<Value>> {
        let (label, first) =
            (self.session.graph.next_value().as_u32(), operands.first().map_or(0, |group| group.len() - 1));
        let actions =
            [Action::Measure, Action::Expect, Action::Seed, Action::Enter(label), Action::Leave, Action::Choose(first)];
        let Some(action) = actions.into_iter().find(|it| it.name() == action.text) else {
            bail!("there is no control op `{}`", action.text)
        };
        let types = types.iter().map(|ty| self.ty(ty)).collect::<Outcome<_>>()?;
        let defines = defines.iter().map(|name| self.symbol(name.text)).collect();
        let operands = operands.iter().flatten().map(|name| self.value(*name)).collect::<Outcome<Vec<_>>>()?;
        let op = self.session.graph.control(Control { action, types, defines }, &operands)?;
        Ok(self.session.graph.op(op).results.to_vec())
    }

    /// The symbol whose name follows a `$`.
    fn symbol(&self, written: &str) -> Symbol {
        self.declared.get(&written[1..]).cloned().unwrap_or_else(|| extent(written))
    }

    fn tile_loop(&mut self, ty: &Type, written: &ast::TileLoop<'s>) -> Outcome<TileLoop> {
        let (axis, size) = (written.axis as usize, self.index(&written.size)?);
        ensure!(axis < ty.rank(), "{ty} has no axis {axis}");
        let tile_loop = TileLoop::new(ty, axis, size, self.session.graph.tile_loops.len());
        self.session.graph.tile_loops.push(tile_loop.counter.clone());
        self.define(written.name, tile_loop.counter.position().into())?;
        Ok(tile_loop)
    }

    /// Drafts a region's ops in the graph at hand, then lifts them out.
    fn region(&mut self, region: &ast::Region<'s>) -> Outcome<(Region, Vec<Value>)> {
        let first = self.session.graph.next_value();
        region
            .statements
            .iter()
            .try_for_each(|statement| self.at(statement.span, |reader| reader.statement(statement)))?;
        let outputs = region.outputs.iter().map(|name| self.value(*name)).collect::<Outcome<Vec<_>>>()?;
        region.statements.iter().flat_map(|it| &it.results).for_each(|name| _ = self.names.remove(name.text));
        let graph = &self.session.graph;
        Ok(graph.extract(&outputs, graph.tile_loops.clone(), |value| value >= first))
    }

    fn region_op(&mut self, kind: OpKind, operands: &[Value]) -> Outcome<Vec<Value>> {
        if let OpKind::Tiles(tiles) = &kind {
            tiles.check(&self.session.graph.tile_loops)?;
        }
        let op = self.session.graph.region_op(kind, operands);
        Ok(self.session.graph.op(op).results.to_vec())
    }

    fn ty(&mut self, ty: &ast::TensorType<'s>) -> Outcome<Type> {
        self.at(ty.dtype.span, |reader| {
            let Some(dtype) = DType::from_name(ty.dtype.text) else {
                bail!("`{}` is not an element type", ty.dtype.text)
            };
            let ty = Type::new(dtype, reader.eval(&ty.shape)?.indices()?);
            ensure!(ty.shape.iter().all(|extent| extent.range().high >= 0), "{ty} has a negative extent");
            Ok(ty)
        })
    }

    fn index(&mut self, expression: &Expression<'s>) -> Outcome<Expr> {
        Ok(self.eval(expression)?.index()?.clone())
    }

    fn value(&mut self, name: Name<'s>) -> Outcome<Value> {
        Ok(self.eval(&Expression { form: Form::Name(name.text), span: name.span })?.tensor()?)
    }

    fn define(&mut self, name: Name<'s>, value: Datum) -> Outcome<()> {
        self.at(name.span, |reader| {
            ensure!(reader.names.insert(name.text, value).is_none(), "`{}` is defined twice", name.text);
            Ok(())
        })
    }

    fn eval(&mut self, expression: &Expression<'s>) -> Outcome<Datum> {
        let outside = |name: &str| match name.starts_with('$') {
            true => Some(Expr::from(self.symbol(name)).into()),
            false => self.names.get(name).cloned(),
        };
        let mut checker = Checker::new(self.session.library, self.file);
        checker.outside = &outside;
        let body = checker.body(expression)?;
        self.session.refuel();
        self.session.run(&body, &[])
    }

    fn at<T>(&mut self, span: Span, work: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        work(self).map_err(|stop| self.session.locate(stop, Place { file: self.file, span }))
    }
}

/// The symbol whose name follows a `$`, if nothing more is declared about it.
fn extent(written: &str) -> Symbol {
    Symbol::extent(written[1..].into())
}
