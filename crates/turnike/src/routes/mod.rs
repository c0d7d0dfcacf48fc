//! The route table. Servers disagree on what a request means, so it is matched under every variant
//! of its method and path. No spelling dodges a rule or borrows an exemption.

mod folding;
mod mistakes;
mod overrides;
mod pattern;
mod table;
mod tree;
mod variants;

pub(crate) use self::{
    pattern::Pattern,
    table::{RouteMatch, RouteTable},
};
