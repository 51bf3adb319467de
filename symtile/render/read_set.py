"""The name under which pictures import `affine.ReadSet`."""

from symtile import affine

ReadSet = affine.ReadSet.of
