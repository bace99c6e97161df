//! Changing how an op runs, and nothing about what it computes.

use std::sync::Arc;

use crate::structured::check_index;
use crate::{Graph, OpKind, Result, Schedule, Structured, Tiles, Value, bail};

/// The same structured op with another schedule.
pub fn with_schedule(graph: &mut Graph, value: Value, schedule: Schedule) -> Result<Value> {
    let Some(OpKind::Structured(op)) = graph.kind(value) else { bail!("expected a structured op") };
    let (op, operands) = (Structured { schedule, ..Structured::clone(op) }, graph.operands(value).to_vec());
    let result = (graph.ty(value).clone(), graph.contents(value).cloned());
    Ok(graph.draft_one(OpKind::Structured(Arc::new(op)), &operands, result))
}

/// The same tiles with other settings.
pub fn with_tiles(graph: &mut Graph, value: Value, change: impl FnOnce(&mut Tiles)) -> Result<Value> {
    let Some(OpKind::Tiles(tiles)) = graph.kind(value) else { bail!("expected tiles") };
    let (mut tiles, operands) = (Tiles::clone(tiles), graph.operands(value).to_vec());
    change(&mut tiles);
    check_index(&tiles.threads, &graph.tile_loops)?;
    let op = graph.region_op(OpKind::Tiles(Arc::new(tiles)), &operands);
    Ok(graph.op(op).results[0])
}
