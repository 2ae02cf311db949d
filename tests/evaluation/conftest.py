import json

import numpy as np
import pytest

from owd_core.data.records import Category, Dataset, Detections, Photo, Sample


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        (tmp_path / name).write_text(json.dumps(content), encoding="utf-8")
        return tmp_path / name

    return save


@pytest.fixture(scope="session")
def invent():
    """Makes a truth file's content and a results list: crowds, tied scores, every size, unsorted ids."""

    def invent(seed, federated, images=12, per_image=40):
        random = np.random.default_rng(seed)
        classes = [7, 0, 2900000, 3, 12, 5]  # the last has no truth
        categories = [{"id": k, "name": f"class {k}", "frequency": "rcf"[k % 3]} for k in classes]
        truth = {"info": {}, "images": [], "categories": categories, "annotations": []}
        results = []
        for image_id in random.permutation(100)[:images].tolist():
            labels = random.choice(classes[:-1], random.integers(0, 7)).tolist()
            boxes = np.c_[random.integers(0, 200, (7, 2)), random.integers(8, 160, (7, 2))]
            image = {"id": image_id, "file_name": f"{image_id}.jpg"}
            if federated:
                chosen = [k for k in classes if random.random() < 0.4]
                image["neg_category_ids"] = [k for k in chosen if k not in labels]
                image["not_exhaustive_category_ids"] = [k for k in chosen if k in labels]
            truth["images"].append(image)
            for label, box in zip(labels, boxes.tolist(), strict=False):
                truth["annotations"].append(
                    {
                        "id": len(truth["annotations"]) + 1,
                        "image_id": image_id,
                        "category_id": label,
                        "bbox": box,
                        "area": 0.7 * box[2] * box[3],
                        "iscrowd": int(random.random() < 0.15),
                    }
                )
            for near in random.integers(0, 7, per_image):
                right = near < len(labels) and random.random() < 0.7
                shift = random.normal(0, 0.08, 4) * np.tile(boxes[near, 2:], 2)
                results.append(
                    {
                        "image_id": image_id,
                        "category_id": labels[near] if right else int(random.choice(classes)),
                        "bbox": np.round(boxes[near] + shift).tolist(),
                        "score": round(random.random(), 2),
                    }
                )
        return truth, results

    return invent


@pytest.fixture(scope="session")
def as_records():
    """The same truth and results as a workspace holds them. Each photo's sha is its id."""

    def as_records(truth, results):
        names = {category["id"]: category["name"] for category in truth["categories"]}

        def columns(rows, image):
            rows = [row for row in rows if row["image_id"] == image["id"]]
            xywh = np.float32([row["bbox"] for row in rows]).reshape(-1, 4)
            labels = tuple(names[row["category_id"]] for row in rows)
            return rows, np.c_[xywh[:, :2], xywh[:, :2] + xywh[:, 2:]], labels

        samples, detections = [], {}
        for image in truth["images"]:
            rows, boxes, labels = columns(truth["annotations"], image)
            exhaustive = {*labels, *map(names.get, image.get("neg_category_ids", names))}
            exhaustive -= set(map(names.get, image.get("not_exhaustive_category_ids", ())))
            photo = Photo(str(image["id"]), image["file_name"], 360, 360, "photo.png", id=image["id"])
            crowd, areas = tuple(bool(row["iscrowd"]) for row in rows), tuple(row["area"] for row in rows)
            samples.append(Sample(photo, boxes, labels, crowd, areas, frozenset(exhaustive)))
            rows, boxes, labels = columns(results, image)
            detections[photo.sha] = Detections(boxes, np.float32([row["score"] for row in rows]), labels)
        categories = tuple(Category(each["name"], frequency=each["frequency"]) for each in truth["categories"])
        return Dataset(tuple(samples), categories), detections

    return as_records
